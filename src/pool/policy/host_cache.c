#include "pool/policy/host_cache.h"

/* NumPy's threshold, in numpy/_core/src/multiarray/alloc.c. */
#define SMALLEST_HUGE_BLOCK (4 * TH_MIB)
/* From here on glibc's calloc always takes fresh pages. */
#define ALWAYS_DROPPED (32 * TH_MIB)
enum { SLACKS_PER_PEAK = 6, STEPS_PER_SLACK = 8 };
enum { RECORDS_OF_A_TREND = 4, MOST_BETWEEN_RECORDS = 16 };
enum { CACHES_PER_ADDRESS_LIMIT = 16, MARGINS_PER_CGROUP = 16 };
/* Advice splits a mapping in three, and a process may have only about 65,000. */
enum { MOST_ADVISED_BLOCKS = 8192 };

/* The process may have its peak plus some slack: holes make any heap larger than its peak, and with
 * no slack a repeated step would fault for ever. The request adds to the slack only once it is
 * touched. A little more than the excess goes back, so that the next few requests need no look. */
uint64_t th_host_excess(const th_host_figures *process) {
    const uint64_t in_use = th_less(process->resident, process->idle);
    const uint64_t slack = TH_HOST_SMALL_CACHE + th_max(process->peak, in_use) / SLACKS_PER_PEAK;
    const uint64_t allowed =
        th_min(th_max(process->peak, in_use + process->fresh) + slack,
               process->cgroup_limit - process->cgroup_limit / MARGINS_PER_CGROUP);
    const uint64_t excess = th_less(process->resident + process->fresh, allowed);
    return excess > 0 ? th_min(excess + slack / STEPS_PER_SLACK, process->idle) : 0;
}

/* The cache is kept small under such a limit, since a malloc that fails cannot ask for it back. */
uint64_t th_host_cache_bound(uint64_t address_limit) {
    return address_limit != UINT64_MAX
               ? th_max(address_limit / CACHES_PER_ADDRESS_LIMIT, TH_HOST_SMALL_CACHE)
               : UINT64_MAX;
}

/* A size that comes back shows a repeated step, which needs its cache. */
th_host_trend th_trend_after_request(th_host_trend trend, uint64_t size) {
    if (size > trend.largest)
        return (th_host_trend){size, trend.largest, trend.records + 1, 0};
    if (size == trend.before_largest || ++trend.since_record > MOST_BETWEEN_RECORDS)
        trend.records = 0;
    return trend;
}

bool th_is_outgrown(const th_host_trend *trend, uint64_t size) {
    return trend->records >= RECORDS_OF_A_TREND && size < trend->largest;
}

/* Dropping keeps a barely used block from holding a former owner's pages. But memory that is zeroed
 * again and again is in a loop, which would only fault them back in. */
bool th_zeroes_by_dropping(uint64_t size, bool is_reused) {
    return size >= ALWAYS_DROPPED || !is_reused;
}

/* Under NumPy an array's first and last bytes lie on small pages, since its advice starts a page in
 * and malloc does not align. A program that writes only there must not pay for a huge one. */
th_span th_huge_part(th_span block, uint64_t huge_page, uint64_t large_blocks) {
    const uint64_t start = th_round_up(block.address + 1, huge_page);
    const uint64_t end = th_round_down(th_span_end(&block) - 1, huge_page);
    const bool is_advised =
        block.size >= SMALLEST_HUGE_BLOCK && large_blocks <= MOST_ADVISED_BLOCKS;
    return (th_span){start, is_advised ? th_less(end, start) : 0};
}
