#include "pool/reclaim/trim.h"

#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/private_pools.h"
#include "pool/cache/workspace.h"
#include "pool/memory/aliases.h"
#include "pool/memory/idle.h"
#include "pool/memory/regions.h"
#include "pool/order/capture.h"
#include "pool/reclaim/release.h"

static tally_status trim_addresses(th_pool *pool, th_region *region, th_wait_mode wait_mode) {
    TH_TRY(th_alias_drop_spare_addresses(pool, region, wait_mode));
    const th_block *first = region->edge.after;
    const bool is_empty = !region->is_segment && region->mappings.count == 0 &&
                          first->state == TH_BLOCK_FREE && th_block_fills_region(first);
    return is_empty ? th_region_close(pool, region) : TALLY_OK;
}

static bool is_left_over(const th_lane *lane) {
    return lane->private_pool == NULL && lane->stream->own_lane != lane;
}

tally_status th_trim_released_pools(th_pool *pool, th_wait_mode wait_mode) {
    TH_TRY(th_private_pools_collect(pool, wait_mode));
    bool found = false;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (is_left_over(lane)) {
            th_workspace_drop(pool, lane);
            found = true;
        }
    }
    if (!found || th_is_capturing(pool)) {
        return TALLY_OK;
    }
    TH_TRY(th_pending_collect(pool, TH_SKIP_BUSY));
    TH_TRY(th_idle_collect(pool, NULL, TH_OLDEST_FIRST));
    th_idle_keep(pool, is_left_over);
    TH_TRY(th_release_collected(pool, 0, wait_mode));
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        TH_TRY(is_left_over(region->arena->lane) ? trim_addresses(pool, region, wait_mode)
                                                 : TALLY_OK);
    }
    return th_streams_prune(pool);
}

tally_status th_trim(th_pool *pool, th_wait_mode wait_mode) {
    if (th_is_capturing(pool)) {
        return TALLY_OK;
    }
    TH_TRY(th_private_pools_collect(pool, wait_mode));
    th_workspaces_drop(pool);
    TH_TRY(th_pending_collect(pool, wait_mode));
    TH_TRY(th_idle_release(pool, NULL, UINT64_MAX, wait_mode));
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        TH_TRY(trim_addresses(pool, region, wait_mode));
    }
    pool->reclaim.under_pressure = false;
    return th_streams_prune(pool);
}
