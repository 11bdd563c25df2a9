/* Rules for the table itself, and for what it says about the device. */
#include "check/fixtures.h"

#include <stdio.h>
#include <string.h>

enum {
    KNOWN_FLAGS = TALLY_BACKEND_SYNCHRONOUS | TALLY_BACKEND_ALIASING |
                  TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST | TALLY_BACKEND_HANDLES |
                  TALLY_BACKEND_HOST_ACCESS | TALLY_BACKEND_HANDLE_OFFSETS
};

/* The library has accepted the table by now. This adds what it lets pass. */
static void table_is_whole(void) {
    const tally_backend *table = &th_tested.table;
    TH_REQUIRE((table->flags & ~(uint64_t)KNOWN_FLAGS) == 0, "`flags` has unknown bits: 0x%" PRIx64,
               table->flags);
    TH_REQUIRE((table->stream_create == NULL) == (table->stream_destroy == NULL),
               "it has only one of `stream_create` and `stream_destroy`");
    TH_REQUIRE((table->fill == NULL) == (table->read == NULL),
               "it has only one of `fill` and `read`");
    th_check_record->abilities = th_tested.abilities;
    snprintf(th_check_record->identity, sizeof th_check_record->identity, "%s",
             th_can(TH_HAS_IDENTITY) ? th_tested.identity : "");
}

static void identity_is_stable(void) {
    const char *first = th_check_record->identity;
    TH_REQUIRE(th_can(TH_HAS_IDENTITY), "a second process got no identity");
    TH_REQUIRE(strcmp(first, th_tested.identity) == 0, "one process got '%s', and the next '%s'",
               first, th_tested.identity);
    TH_REQUIRE(strcmp(first, th_tested.table.identity) == 0,
               "it is too long: the library keeps only '%s'", th_tested.table.identity);
}

static bool free_memory_falls(void) {
    const int64_t before = th_free_bytes();
    const th_range segment = th_make_segment(32 * TH_MIB);
    th_fill(NULL, segment, 1);
    th_expect(NULL, th_part(segment, 0, 1), 1, "in a new segment");
    return before - th_free_bytes() >= (int64_t)segment.size / 2;
}

static void memory_info_is_true(void) {
    enum { TRIES = 4 }; /* another process may free memory meanwhile */
    const int64_t left = th_free_bytes();
    const int64_t total = th_total_bytes();
    TH_REQUIRE(total == TALLY_UNSET || total > 0,
               "the total is %" PRId64 ": what is not known is TALLY_UNSET", total);
    if (left == TALLY_UNSET)
        return;
    TH_REQUIRE(left >= 0 && (total == TALLY_UNSET || left <= total),
               "%" PRId64 " bytes are free, of %" PRId64, left, total);
    for (int tries = 1; !free_memory_falls(); tries++)
        TH_REQUIRE(tries < TRIES, "free memory did not fall with any of %d new segments", TRIES);
}

const th_rule th_table_rules[] = {
    {"table", "The backend opens and closes, and each group of callbacks is whole", 0,
     table_is_whole},
    {"identity", "Every process gets the same identity for the device", TH_HAS_IDENTITY,
     identity_is_stable},
    {"memory-info", "Free memory is at most the total, and falls with an allocation",
     TH_HAS_MEMORY_INFO, memory_info_is_true},
    {0},
};
