#include "base/sized.h"

#include <inttypes.h>
#include <string.h>

/* No struct comes near this, so a larger size was never set. */
enum { LARGEST_STRUCT = 1 << 16 };

static tally_status shared_size(const void *theirs, size_t our_size, const char *name,
                                size_t *shared) {
    if (theirs == NULL)
        return th_fail_null(name);
    uint64_t their_size = 0;
    memcpy(&their_size, theirs, sizeof their_size);
    if (their_size < sizeof their_size || their_size > LARGEST_STRUCT) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "%s->struct_size is %" PRIu64 ": set it to the size of the struct, as "
                       "TALLY_INIT does",
                       name, their_size);
    }
    *shared = th_min(their_size, our_size);
    return TALLY_OK;
}

tally_status th_sized_write_filled(void *theirs, const void *ours, size_t our_size,
                                   const char *name, int64_t unknown) {
    size_t shared = 0;
    TH_TRY(shared_size(theirs, our_size, name, &shared));
    const size_t skip = sizeof(uint64_t);
    memcpy((char *)theirs + skip, (const char *)ours + skip, shared - skip);
    uint64_t their_size = 0;
    memcpy(&their_size, theirs, sizeof their_size);
    for (size_t at = our_size; at + sizeof unknown <= their_size; at += sizeof unknown)
        memcpy((char *)theirs + at, &unknown, sizeof unknown);
    return TALLY_OK;
}

tally_status th_sized_read(void *ours, size_t our_size, const void *theirs, const char *name) {
    size_t shared = 0;
    TH_TRY(shared_size(theirs, our_size, name, &shared));
    memset(ours, 0, our_size);
    memcpy(ours, theirs, th_round_down(shared, sizeof(uint64_t)));
    return TALLY_OK;
}

tally_status th_sized_write(void *theirs, const void *ours, size_t our_size, const char *name) {
    return th_sized_write_filled(theirs, ours, our_size, name, TALLY_UNSET);
}
