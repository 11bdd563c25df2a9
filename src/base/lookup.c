#include "base/lookup.h"

tally_status th_lookup_init(th_lookup *lookup) {
    *lookup = (th_lookup){0};
    return th_lookup_reserve(lookup);
}

void th_lookup_destroy(th_lookup *lookup) {
    free((void *)lookup->buckets);
    lookup->buckets = NULL;
}

tally_status th_lookup_reserve(th_lookup *lookup) {
    return lookup->room > 0 || th_lookup_grow(lookup) ? TALLY_OK : th_fail_host_memory();
}

uint64_t th_lookup_count(const th_lookup *lookup) {
    return th_lookup_entry_limit(lookup) - lookup->room;
}
