/* The public calls on views: from a pool's notes, or else from an allocator's statistics. */
#include "base/sized.h"
#include "pool/request.h"

static tally_xla_stats read_xla(const th_pool *pool) {
    tally_xla_stats view = th_xla_read(&pool->notes.xla, &pool->books);
    const uint64_t limit = th_min(pool->options.limit, pool->device_total);
    view.bytes_limit = limit != TH_NO_BOUND ? (int64_t)limit : TALLY_UNSET;
    view.largest_free_block_bytes = (int64_t)th_largest_free(pool);
    return view;
}

tally_status tally_get_xla_stats(tally_allocator *allocator, tally_xla_stats *stats) {
    if (stats == NULL) {
        return th_fail_null("stats");
    }
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL) {
        th_lock_acquire(&pool->lock);
        *stats = read_xla(pool);
        return th_pool_unlock(pool, TALLY_OK);
    }
    tally_stats books = TALLY_INIT(tally_stats);
    TH_TRY(tally_get_stats(allocator, &books));
    *stats = th_xla_from_stats(&books);
    return TALLY_OK;
}

tally_status tally_clear_xla_stats(tally_allocator *allocator) {
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL) {
        th_lock_acquire(&pool->lock);
        th_xla_clear(&pool->notes.xla, &pool->books);
        return th_pool_unlock(pool, TALLY_OK);
    }
    TH_TRY(tally_reset_peaks(allocator));
    /* Vendors' allocators often have only the first reset. */
    const tally_status status = tally_reset_cumulative(allocator);
    return status == TALLY_ERROR_UNSUPPORTED ? TALLY_OK : status;
}

tally_status tally_get_pjrt_stats(tally_allocator *allocator, void *args) {
    tally_xla_stats stats;
    TH_TRY(tally_get_xla_stats(allocator, &stats));
    return th_pjrt_write(&stats, args);
}

tally_status tally_get_torch_stats(tally_allocator *allocator, tally_torch_stats *stats) {
    tally_torch_stats whole;
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL) {
        th_lock_acquire(&pool->lock);
        whole = th_torch_read(&pool->notes.torch, &pool->books);
        th_lock_release(&pool->lock);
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
