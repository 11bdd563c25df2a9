/* The public calls that end a block after an event, that end a stream, and that mark a drain. */
#include "pool/order/streams.h"
#include "pool/api/enter.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/workspace.h"
#include "pool/core/unlocked.h"
#include "pool/order/capture.h"
#include "pool/order/fences.h"
#include "pool/order/host_queue.h"
#include "pool/reclaim/cache_limit.h"

/* A stream after whose work the block's next owner is sure to run. */
static tally_status next_owner_stream(th_pool *pool, th_block *block, th_stream **stream) {
    const th_use *use = th_block_uses(block);
    const bool is_borrowed = use != NULL && (block->flags & TH_BLOCK_OWNER_STREAM_UNUSED) != 0;
    *stream = is_borrowed ? use->stream : th_region_stream(block->region);
    for (; use != NULL && (*stream)->state != TH_STREAM_OPEN; use = use->next_of_block)
        *stream = use->stream;
    if ((*stream)->state != TH_STREAM_OPEN) {
        TH_TRY(th_use_reserve(pool));
        TH_TRY(th_stream_open(pool, NULL, stream));
        th_use_add(pool, block, *stream);
    }
    return TALLY_OK;
}

static tally_status order_after(th_pool *pool, void *pointer, void *event) {
    th_block *block = NULL;
    TH_TRY(th_block_find(pool, pointer, &block));
    if (!th_driver_has_events(pool->driver))
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s has no events", pool->driver->name);
    if (pool->driver->table.stream_wait == NULL) {
        TH_TRY(th_check_may_wait(pool));
        return TH_UNLOCKED(pool, TH_DRIVER_CALL(pool->driver, event_synchronize, event));
    }
    th_stream *stream = NULL;
    TH_TRY(next_owner_stream(pool, block, &stream));
    return TH_DRIVER_CALL(pool->driver, stream_wait, th_stream_handle(stream), event);
}

tally_status tally_free_after(tally_allocator *allocator, void *pointer, void *event) {
    void *block = pointer;
    TH_TRY(th_pointer_beneath(allocator, &block));
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    TH_TRY(th_pool_unlock(pool, block != NULL ? order_after(pool, block, event) : TALLY_OK));
    return tally_free(allocator, pointer);
}

static tally_status retire(th_pool *pool, tally_stream handle) {
    th_stream *stream = th_stream_find(pool, handle);
    if (stream == NULL || !th_driver_has_events(pool->driver))
        return TALLY_OK;
    th_lane *lane = stream->own_lane;
    if (stream->entered_lane != NULL || th_workspace_holder(pool, stream) != NULL) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot retire stream %p: %s", handle,
                       stream->entered_lane != NULL ? "it has not left its private pool"
                                                    : "its workspace has not been released");
    }
    /* This event also stands for every free that is yet to come. */
    TH_TRY(th_stream_fence_now(pool, stream, UINT64_MAX));
    const th_fence *last = TH_LIST_ITEM(th_fence, stream->fences.last);
    if (last == NULL || last->clock != UINT64_MAX)
        return th_fail(TALLY_ERROR_IN_USE, "cannot retire stream %p: it is capturing", handle);
    if (lane != NULL)
        th_workspace_drop(pool, lane);
    th_stream_close(pool, stream, TH_STREAM_RETIRED);
    th_forget_warm_lanes(pool);
    th_cache_limit_after_free(pool, NULL);
    return TALLY_OK;
}

tally_status tally_retire_stream(tally_allocator *allocator, tally_stream stream) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_find(allocator, __func__, &pool));
    TH_TRY(th_pool_drain_before(pool, "retire a stream"));
    th_lock_acquire(&pool->lock);
    return th_pool_unlock(pool, retire(pool, stream));
}

void th_pool_expect_host_queue(th_pool *pool, th_host_queue queue) {
    th_lock_acquire(&pool->lock);
    th_host_queue_set(pool, queue);
    th_lock_release(&pool->lock);
}

tally_status th_pool_drain(th_pool *pool, bool *is_drained) {
    th_lock_acquire(&pool->lock);
    *is_drained = pool->order.host_queue.drain == NULL;
    if (*is_drained)
        return th_pool_unlock(pool, TALLY_OK);
    /* Work may have been queued since the last drain, with no free to show for it. */
    (void)th_clock_tick(pool);
    return th_pool_unlock(pool, th_host_queue_drain(pool, is_drained));
}

tally_status th_pool_drain_before(th_pool *pool, const char *purpose) {
    bool is_drained = false;
    return pool->driver->table.drain != NULL ? th_driver_require_drain(pool->driver, purpose)
                                             : th_pool_drain(pool, &is_drained);
}

/* Each pool counts its marks from a number of its own, so that another pool's mark is refused. */
static uint64_t first_mark(const th_pool *pool) {
    return th_scatter(th_address_of(pool));
}

tally_status tally_take_mark(tally_allocator *allocator, uint64_t *mark) {
    if (mark == NULL)
        return th_fail_null("mark");
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    *mark = first_mark(pool) + pool->order.clock;
    return th_pool_unlock(pool, TALLY_OK);
}

static tally_status report_mark(th_pool *pool, uint64_t mark) {
    const uint64_t clock = mark - first_mark(pool);
    if (clock > pool->order.clock) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "that mark was not taken on this pool of %s",
                       pool->owner.device_name);
    }
    th_host_queue_pass(pool, clock);
    /* This records the events of pending blocks, ahead of the work that is still in the queue. */
    return th_pending_collect(pool);
}

tally_status tally_report_mark(tally_allocator *allocator, uint64_t mark) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, report_mark(pool, mark));
}

bool th_pool_is_capturing(const th_pool *pool) {
    return th_is_capturing(pool);
}

bool th_pool_may_queue_on(th_pool *pool, tally_stream stream) {
    const tally_backend *table = &pool->driver->table;
    int32_t is_capturing = 0;
    th_lock_acquire(&pool->lock);
    const bool may =
        !th_is_capturing(pool) && (stream == NULL || th_stream_find(pool, stream) != NULL) &&
        (table->stream_is_capturing == NULL ||
         TH_DRIVER_CALL(pool->driver, stream_is_capturing, stream, &is_capturing) == TALLY_OK) &&
        is_capturing == 0;
    th_lock_release(&pool->lock);
    return may;
}
