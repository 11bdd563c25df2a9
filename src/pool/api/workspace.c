/* The public calls on workspaces. */
#include "pool/cache/workspace.h"
#include "observe/record/recorder.h"
#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/api/enter.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/order/fences.h"
#include "pool/order/streams.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/serve/miss.h"
#include "pool/serve/request.h"

#include <inttypes.h>

static tally_status fail_held(tally_stream stream) {
    return th_fail(TALLY_ERROR_IN_USE, "the workspace of stream %p has not been released", stream);
}

static tally_status grow(th_pool *pool, tally_stream stream, uint64_t size, th_lane **lane) {
    th_workspace_drop(pool, *lane);
    th_request request = {.requested = size, .is_workspace = true};
    th_block *block = NULL;
    TH_TRY(th_request_serve(pool, &request, stream, &block));
    /* The lock may have been dropped, and another thread may have come first. */
    *lane = request.arena->lane;
    th_workspace_drop(pool, *lane);
    if ((*lane)->workspace.is_held) {
        (void)th_block_record(pool, block, th_clock_tick(pool));
        th_block_end(pool, block, pool->order.clock);
        return fail_held(stream);
    }
    (*lane)->workspace.block = block;
    th_book_workspace(pool, (int64_t)block->size);
    return TALLY_OK;
}

static tally_status acquire(th_pool *pool, tally_stream stream, uint64_t size, void **pointer) {
    if (size > TH_MAX_SIZE) {
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW,
                       "a workspace of %" PRIu64 " bytes overflows the largest request", size);
    }
    if (th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS))
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s has no workspaces", pool->driver->name);
    th_lane *lane = NULL;
    TH_TRY(th_stream_catch_up(pool, stream));
    TH_TRY(th_lane_open(pool, stream, &lane));
    if (lane->workspace.is_held)
        return fail_held(stream);

    const bool grows =
        lane->workspace.block == NULL || lane->workspace.block->used.requested < size;
    if (grows)
        TH_TRY(grow(pool, stream, th_max(size, 1), &lane));
    lane->workspace.is_held = true;
    TH_EMIT(workspace, pool, lane->workspace.block, TH_WORKSPACE_ACQUIRED);
    *pointer = th_pointer_to(lane->workspace.block->address);
    if (grows)
        th_cache_limit_after_free(pool, NULL);
    return TALLY_OK;
}

tally_status tally_workspace_acquire(tally_allocator *allocator, tally_stream stream, uint64_t size,
                                     void **pointer) {
    if (pointer == NULL)
        return th_fail_null("pointer");
    *pointer = NULL;
    const th_site former = th_site_enter(__builtin_return_address(0));
    th_pool *pool = NULL;
    tally_status status = th_pool_enter(allocator, __func__, &pool);
    if (status == TALLY_OK)
        status = th_pool_unlock(pool, acquire(pool, stream, size, pointer));
    th_site_leave(former);
    return status;
}

static tally_status release(th_pool *pool, tally_stream handle) {
    th_lane *lane = th_workspace_holder(pool, th_stream_find(pool, handle));
    if (lane == NULL)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "stream %p holds no workspace", handle);
    lane->workspace.released_at = th_clock_tick(pool);
    const th_block *block = lane->workspace.block;
    TH_TRY(th_block_record(pool, block, pool->order.clock));
    lane->workspace.is_held = false;
    TH_EMIT(workspace, pool, block, TH_WORKSPACE_RELEASED);
    /* Such a workspace is dropped now. Later it would need a new stamp, and so new events on
     * streams that may be gone. */
    if ((block->flags & TH_BLOCK_HAS_USES) != 0 && (block->flags & TH_BLOCK_RECORDS_EVENT) != 0) {
        th_workspace_drop(pool, lane);
        th_cache_limit_after_free(pool, NULL);
    }
    return TALLY_OK;
}

tally_status tally_workspace_release(tally_allocator *allocator, tally_stream stream) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, release(pool, stream));
}
