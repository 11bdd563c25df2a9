#include "check/capacity.h"

/* Other processes move the figure too, so only a large loss in each of two runs counts. */
void th_require_no_leak(void (*cycle)(uint64_t size), const char *call) {
    enum { RUNS = 2, CYCLES = 6 };
    if (th_free_bytes() == TALLY_UNSET)
        th_rule_skip("`memory_info` does not know the free memory");
    const uint64_t size = th_fitting_reservation(th_fitting_size(32 * TH_MIB), CYCLES);
    int64_t lost = 0;
    for (int run = 0; run < RUNS; run++) {
        const int64_t before = th_free_bytes();
        for (int i = 0; i < CYCLES; i++)
            cycle(size);
        lost = before - th_free_bytes();
        th_release_reservations();
        if (lost < (int64_t)size * CYCLES / 2)
            return;
    }
    th_rule_fail("%" PRId64 " bytes were gone after %d calls of `%s` with %" PRIu64 " bytes", lost,
                 CYCLES, call, size);
}

/* A driver may try to pin whatever the host overcommits, and take the machine down with it. So for
 * host memory, and memory of unknown size, this is more than a process can address. */
static uint64_t more_than_the_device(void) {
    const bool is_host_memory = (th_tested.table.flags & TALLY_BACKEND_HOST_ACCESS) != 0;
    const int64_t total = th_total_bytes();
    return total > 0 && !is_host_memory ? th_round_up(2 * (uint64_t)total, th_tested.page)
                                        : UINT64_C(1) << 48;
}

/* Takes up to `most` pieces, and gives them back. True if one was refused. */
static bool is_refused(th_supply supply, uint64_t size, uint64_t *pieces, size_t most) {
    size_t count = 0;
    tally_status status = TALLY_OK;
    while (status == TALLY_OK && count < most) {
        status = supply.take(th_tested.table.context, size, &pieces[count]);
        count += status == TALLY_OK;
    }
    TH_REQUIRE(status == TALLY_OK || status == TALLY_ERROR_OUT_OF_MEMORY,
               "`%s` of %" PRIu64 " bytes gave the status %s: %s", supply.take_name, size,
               tally_status_name(status), tally_last_error());
    while (count > 0) {
        th_require_ok(supply.give_name,
                      supply.give(th_tested.table.context, pieces[--count], size));
    }
    return status != TALLY_OK;
}

bool th_runs_out(th_supply supply) {
    enum { MOST = 256 };
    uint64_t pieces[MOST];
    const uint64_t largest = th_round_down(th_tested.table.max_segment_size, th_tested.page);
    const uint64_t allowed = th_tested.table.max_segments;
    if (largest != 0)
        return is_refused(supply, largest, pieces, allowed != 0 ? th_min(allowed, MOST) : MOST);
    /* A host that overcommits grants more than it has, so the request grows until it is refused. */
    const uint64_t absurd = UINT64_C(1) << 58;
    for (uint64_t size = more_than_the_device(); size < absurd; size *= 16)
        if (is_refused(supply, size, pieces, 1))
            return true;
    return false;
}
