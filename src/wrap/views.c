/* The public calls on views: from the pool beneath an allocator, or else from its statistics. */
#include "pool/pool.h"

#include "base/sized.h"
#include "ledger/torch.h"
#include "ledger/xla.h"
#include "wrap/tracker.h"

tally_status tally_get_xla_stats(tally_allocator *allocator, tally_xla_stats *stats) {
    TH_TRY(th_check_not_in_callout());
    if (stats == NULL)
        return th_fail_null("stats");
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL && !th_pool_is_combined(pool)) {
        *stats = th_pool_xla_stats(pool);
    } else {
        tally_stats books = TALLY_INIT(tally_stats);
        TH_TRY(tally_get_stats(allocator, &books));
        *stats = th_xla_from_stats(&books);
    }
    for (; allocator != NULL; allocator = allocator->inner)
        if (th_is_tracker(allocator))
            th_xla_bound(stats, th_tracker_from(allocator)->limit);
    return TALLY_OK;
}

tally_status tally_clear_xla_stats(tally_allocator *allocator) {
    TH_TRY(th_check_not_in_callout());
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL && !th_pool_is_combined(pool)) {
        th_pool_clear_xla_stats(pool);
        return TALLY_OK;
    }
    TH_TRY(tally_reset_peaks(allocator));
    /* A vendor's allocator may have only the first reset. */
    const tally_status status = tally_reset_cumulative(allocator);
    return status == TALLY_ERROR_UNSUPPORTED ? TALLY_OK : status;
}

tally_status tally_get_pjrt_stats(tally_allocator *allocator, void *args) {
    tally_xla_stats stats;
    TH_TRY(tally_get_xla_stats(allocator, &stats));
    return th_pjrt_write(&stats, args);
}

tally_status tally_get_torch_stats(tally_allocator *allocator, tally_torch_stats *stats) {
    TH_TRY(th_check_not_in_callout());
    tally_torch_stats whole;
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL) {
        whole = th_pool_torch_stats(pool);
    } else {
        tally_stats books = TALLY_INIT(tally_stats);
        TH_TRY(tally_get_stats(allocator, &books));
        whole = th_torch_from_stats(&books);
    }
    return th_sized_write(stats, &whole, sizeof whole, "stats");
}

tally_status tally_get_torch_fl_stats(tally_allocator *allocator, tally_torch_fl_stats *stats) {
    th_pool *pool = th_pool_beneath(allocator);
    tally_stats books = TALLY_INIT(tally_stats);
    TH_TRY(tally_get_stats(pool != NULL ? th_pool_allocator(pool) : allocator, &books));
    const tally_torch_fl_stats whole = th_torch_fl_from_stats(&books);
    return th_sized_write(stats, &whole, sizeof whole, "stats");
}
