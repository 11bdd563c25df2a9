#include "ledger/xla.h"

#include <inttypes.h>
#include <string.h>

tally_xla_stats th_xla_from_stats(const tally_stats *stats) {
    return (tally_xla_stats){.num_allocs = stats->num_allocs,
                             .bytes_in_use = stats->allocated.all.current,
                             .peak_bytes_in_use = stats->allocated.all.peak,
                             .largest_alloc_size = TALLY_UNSET,
                             .bytes_limit = TALLY_UNSET,
                             .bytes_reservable_limit = TALLY_UNSET,
                             .largest_free_block_bytes = TALLY_UNSET,
                             .pool_bytes = stats->committed.all.current,
                             .peak_pool_bytes = stats->committed.all.peak};
}

tally_xla_stats th_xla_read(const th_xla_counters *counters, const th_books *books) {
    tally_stats stats;
    th_books_read(books, &stats);
    tally_xla_stats view = th_xla_from_stats(&stats);
    view.num_allocs -= counters->cleared_allocs;
    view.largest_alloc_size = (int64_t)counters->largest_block;
    if (counters->is_watching)
        view.peak_bytes_in_use = th_watch_peak(books, &counters->watch, TH_ALLOCATED);
    return view;
}

void th_xla_bound(tally_xla_stats *stats, uint64_t bound) {
    if (bound <= INT64_MAX &&
        (stats->bytes_limit == TALLY_UNSET || (int64_t)bound < stats->bytes_limit))
        stats->bytes_limit = (int64_t)bound;
}

void th_xla_clear(th_xla_counters *counters, th_books *books) {
    counters->cleared_allocs += th_xla_read(counters, books).num_allocs;
    counters->largest_block = 0;
    th_xla_reset_peak(counters, books);
    th_watch_open(books, &counters->watch);
    counters->is_watching = true;
}

void th_xla_reset_peak(th_xla_counters *counters, th_books *books) {
    if (counters->is_watching) {
        th_watch_close(books, &counters->watch);
        counters->is_watching = false;
    }
}

void th_xla_reset_count(th_xla_counters *counters) {
    counters->cleared_allocs = 0;
}

/* PJRT_Device_MemoryStats_Args: three fields of the caller's, bytes_in_use, and then pairs of an
 * int64_t and a bool that says whether it is set. */
enum { PJRT_BYTES_IN_USE = 24, PJRT_FIRST_PAIR = 32, PJRT_PAIR_SIZE = 16 };

tally_status th_pjrt_write(const tally_xla_stats *stats, void *args) {
    if (args == NULL)
        return th_fail_null("args");
    uint64_t size = 0;
    memcpy(&size, args, sizeof size);
    if (size < PJRT_FIRST_PAIR) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "args->struct_size is %" PRIu64 ", and bytes_in_use alone needs %d", size,
                       PJRT_FIRST_PAIR);
    }
    if (stats->bytes_in_use == TALLY_UNSET) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "PJRT requires bytes_in_use, which this allocator does not report");
    }
    const int64_t pairs[] = {stats->peak_bytes_in_use,
                             stats->num_allocs,
                             stats->largest_alloc_size,
                             stats->bytes_limit,
                             stats->bytes_reserved,
                             stats->peak_bytes_reserved,
                             stats->bytes_reservable_limit,
                             stats->largest_free_block_bytes,
                             stats->pool_bytes,
                             stats->peak_pool_bytes,
                             TALLY_UNSET /* peak_allocated_bytes */};
    unsigned char *bytes = args;
    memcpy(bytes + PJRT_BYTES_IN_USE, &stats->bytes_in_use, sizeof(int64_t));
    size_t at = PJRT_FIRST_PAIR;
    for (size_t i = 0; i < TH_COUNT(pairs) && at + sizeof(int64_t) < size; i++) {
        const bool is_set = pairs[i] != TALLY_UNSET;
        const int64_t value = is_set ? pairs[i] : 0;
        memcpy(bytes + at, &value, sizeof value);
        bytes[at + sizeof value] = is_set;
        at += PJRT_PAIR_SIZE;
    }
    return TALLY_OK;
}
