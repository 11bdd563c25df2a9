#include "pool/reclaim/release.h"

#include "pool/memory/extents.h"
#include "pool/memory/idle.h"
#include "pool/memory/regions.h"
#include "pool/order/capture.h"
#include "pool/order/fences.h"

static tally_status release(th_pool *pool, const th_idle *idle) {
    if (idle->mapping == NULL) {
        return th_region_close(pool, idle->block->region);
    }
    th_extent *extent = idle->mapping->extent;
    TH_TRY(th_idle_unmap(pool, idle));
    return th_extent_release(pool, extent);
}

tally_status th_release_collected(th_pool *pool, uint64_t target, th_wait_mode wait_mode) {
    const th_stream *busy = NULL;
    for (size_t i = 0; i < pool->memory.idle.count && th_current(pool, TH_COMMITTED) > target;
         i++) {
        const th_idle *idle = &pool->memory.idle.items[i];
        th_stream *stream = th_region_stream(idle->block->region);
        if (stream == busy) {
            continue;
        }
        TH_TRY(th_stream_reach(pool, stream, idle->freed_at, wait_mode));
        if (stream->done >= idle->freed_at) {
            TH_TRY(release(pool, idle));
        } else {
            busy = stream;
        }
    }
    return TALLY_OK;
}

static tally_status release_down_to(th_pool *pool, const th_private_pool *only, uint64_t target,
                                    th_wait_mode wait_mode) {
    TH_TRY(th_idle_collect(pool, only, TH_OLDEST_FIRST));
    return th_release_collected(pool, target, wait_mode);
}

tally_status th_idle_release(th_pool *pool, const th_private_pool *only, uint64_t wanted,
                             th_wait_mode wait_mode) {
    if (th_is_capturing(pool)) {
        return TALLY_OK;
    }
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    const uint64_t target = committed - th_min(wanted, committed);
    TH_LIST_EACH(th_extent, extent, &pool->memory.unmapped_extents) {
        if (th_current(pool, TH_COMMITTED) > target) {
            TH_TRY(th_extent_release(pool, extent));
        }
    }
    TH_TRY(release_down_to(pool, only, target, TH_SKIP_BUSY));
    return wait_mode == TH_WAIT && th_current(pool, TH_COMMITTED) > target
               ? release_down_to(pool, only, target, TH_WAIT)
               : TALLY_OK;
}

tally_status th_idle_release_inherited(th_pool *pool) {
    if (pool->reclaim.shed_generation == pool->account.generation ||
        !th_driver_is_synchronous(pool->driver)) {
        return TALLY_OK;
    }
    TH_TRY(th_idle_collect(pool, NULL, TH_OLDEST_FIRST));
    for (size_t i = 0; i < pool->memory.idle.count; i++) {
        if (th_region_stream(pool->memory.idle.items[i].block->region)->state ==
            TH_STREAM_INHERITED) {
            TH_TRY(release(pool, &pool->memory.idle.items[i]));
        }
    }
    pool->reclaim.shed_generation = pool->account.generation;
    return TALLY_OK;
}
