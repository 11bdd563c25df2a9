#include "base/lookup.h"

#include <stdlib.h>

enum { FIRST_BITS = 10, SPARSE_BUCKETS = 1 << 14 };

static uint64_t bucket_count(const th_lookup *lookup) {
    return UINT64_C(1) << (64 - lookup->shift);
}

/* A small table is kept sparser: it costs little, and each collision is a mispredicted branch. */
static uint64_t entry_limit(const th_lookup *lookup) {
    const uint64_t buckets = bucket_count(lookup);
    return buckets <= SPARSE_BUCKETS ? buckets / 8 : buckets / 2;
}

static tally_status create(th_lookup *lookup, unsigned shift) {
    *lookup = (th_lookup){.shift = shift};
    lookup->buckets = calloc(bucket_count(lookup), sizeof(th_entry *));
    if (lookup->buckets == NULL) {
        return th_fail_host_memory();
    }
    lookup->room = entry_limit(lookup);
    return TALLY_OK;
}

tally_status th_lookup_init(th_lookup *lookup) {
    return create(lookup, 64 - FIRST_BITS);
}

void th_lookup_destroy(th_lookup *lookup) {
    free(lookup->buckets);
    lookup->buckets = NULL;
}

tally_status th_lookup_reserve(th_lookup *lookup) {
    if (lookup->room > 0) {
        return TALLY_OK;
    }
    th_lookup grown;
    TH_TRY(create(&grown, lookup->shift - 1));
    for (uint64_t i = 0; i < bucket_count(lookup); i++) {
        while (lookup->buckets[i] != NULL) {
            th_entry *entry = lookup->buckets[i];
            lookup->buckets[i] = entry->next;
            th_lookup_insert(&grown, entry);
        }
    }
    th_lookup_destroy(lookup);
    *lookup = grown;
    return TALLY_OK;
}

uint64_t th_lookup_count(const th_lookup *lookup) {
    return entry_limit(lookup) - lookup->room;
}
