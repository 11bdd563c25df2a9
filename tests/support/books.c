#include "books.h"

#include "check.h"

static void for_each_gauge(tally_stats *stats, void (*change)(tally_gauge *)) {
    tally_quantity *quantities[] = {&stats->blocks,  &stats->requested, &stats->allocated,
                                    &stats->pending, &stats->cached,    &stats->committed};
    for (size_t i = 0; i < COUNT_OF(quantities); i++) {
        change(&quantities[i]->all);
        change(&quantities[i]->small);
        change(&quantities[i]->large);
    }
}

static void reset_peak(tally_gauge *gauge) {
    gauge->peak = gauge->current;
}

static void reset_sums(tally_gauge *gauge) {
    gauge->added = gauge->removed = 0;
}

tally_stats with_peaks_reset(tally_stats stats) {
    for_each_gauge(&stats, reset_peak);
    return stats;
}

tally_stats with_cumulative_reset(tally_stats stats) {
    for_each_gauge(&stats, reset_sums);
    stats.num_allocs = stats.num_frees = stats.num_cache_hits = 0;
    stats.num_driver_allocs = stats.num_driver_frees = stats.num_retries = stats.num_ooms = 0;
    return stats;
}
