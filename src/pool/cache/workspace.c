#include "pool/cache/workspace.h"

#include "pool/account/committed.h"
#include "pool/cache/blocks.h"
#include "pool/order/streams.h"

void th_workspace_drop(th_pool *pool, th_lane *lane) {
    th_block *block = lane->workspace.block;
    if (block != NULL && !lane->workspace.is_held) {
        lane->workspace.block = NULL;
        th_book_workspace(pool, -(int64_t)block->size);
        /* Each stream lists its uses in order of time, so a block with uses needs a new stamp. */
        const uint64_t released_at = lane->workspace.released_at;
        const bool is_stale =
            (block->flags & TH_BLOCK_HAS_USES) != 0 && released_at < pool->order.clock;
        th_block_end(pool, block, is_stale ? th_clock_tick(pool) : released_at);
    }
}

void th_workspaces_drop(th_pool *pool, th_selection selection) {
    TH_LIST_EACH_BY(th_lane, in_group, lane, &pool->cache.public_lanes)
        if (th_selects_lane(selection, lane))
            th_workspace_drop(pool, lane);
}

/* The stream may have entered or left a private pool since it acquired the workspace. */
th_lane *th_workspace_holder(const th_pool *pool, const th_stream *stream) {
    if (stream != NULL && stream->entered_lane != NULL && stream->entered_lane->workspace.is_held)
        return stream->entered_lane;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes)
        if (lane->stream == stream && lane->workspace.is_held)
            return lane;
    return NULL;
}
