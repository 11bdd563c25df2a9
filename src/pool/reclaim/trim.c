#include "pool/reclaim/trim.h"

#include "pool/account/books.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/private_pools.h"
#include "pool/cache/workspace.h"
#include "pool/core/unlocked.h"
#include "pool/memory/departure.h"
#include "pool/memory/idle.h"
#include "pool/memory/regions.h"
#include "pool/order/capture.h"
#include "pool/reclaim/release.h"
#include "pool/reclaim/wait.h"

tally_status th_gather(th_pool *pool, th_selection selection) {
    TH_TRY(th_private_pools_collect(pool));
    th_workspaces_drop(pool, selection);
    return th_pending_collect(pool);
}

tally_status th_shrink(th_pool *pool, th_selection selection, uint64_t wanted,
                       th_wait_mode wait_mode) {
    const uint64_t target = th_less(th_current(pool, TH_COMMITTED), wanted);
    th_wait wait = {.mode = wait_mode, .selection = selection};
    for (bool goes_on = true; goes_on && th_current(pool, TH_COMMITTED) > target;) {
        TH_TRY(th_pending_collect(pool));
        TH_TRY(th_release_idle(pool, selection, th_current(pool, TH_COMMITTED) - target));
        wait.wanted = th_less(th_current(pool, TH_COMMITTED), target);
        goes_on = wait.wanted > 0;
        TH_TRY(goes_on ? th_wait_once(pool, &wait, &goes_on) : TALLY_OK);
    }
    return TALLY_OK;
}

static tally_status close_empty_regions(th_pool *pool, const th_lane *lane) {
    TH_LIST_EACH_BY(th_region, in_lane, region, &lane->regions) {
        const th_block *first = region->edge.after;
        if (!region->is_segment && region->mappings.last == NULL && first->state == TH_BLOCK_FREE &&
            th_block_fills_region(first))
            TH_TRY(th_region_unreserve(pool, region));
    }
    return TALLY_OK;
}

static tally_status release_finished(th_pool *pool, th_selection selection) {
    TH_TRY(th_gather(pool, selection));
    TH_TRY(th_release_idle(pool, selection, UINT64_MAX));
    return th_release_spares(pool, selection);
}

static tally_status trim(th_pool *pool, th_selection selection, th_wait_mode wait_mode) {
    if (th_is_capturing(pool))
        return TALLY_OK;
    TH_TRY(release_finished(pool, selection));
    if (wait_mode != TH_SKIP_BUSY) {
        th_wait wait = {
            .mode = wait_mode, .selection = selection, .wanted = UINT64_MAX, .goal = TH_FOR_ALL};
        bool has_waited = false;
        bool has_ever_waited = wait_mode == TH_WAIT && th_changes_await(pool, NULL);
        do {
            TH_TRY(th_wait_once(pool, &wait, &has_waited));
            TH_TRY(has_waited ? th_gather(pool, selection) : TALLY_OK);
            has_ever_waited |= has_waited;
        } while (has_waited);
        TH_TRY(has_ever_waited ? release_finished(pool, selection) : TALLY_OK);
        /* Another thread may have begun to give back what was waited for. */
        (void)(wait_mode == TH_WAIT && th_changes_await(pool, NULL));
    }
    if (!th_may_give_back(pool))
        return TALLY_OK;
    TH_LIST_EACH_BY(th_lane, in_group, lane, th_selected_group(pool, selection))
        TH_TRY(th_selects_lane(selection, lane) ? close_empty_regions(pool, lane) : TALLY_OK);
    return th_streams_prune(pool);
}

tally_status th_trim(th_pool *pool, th_wait_mode wait_mode) {
    if (!th_is_capturing(pool)) {
        TH_BOOK_COUNT(pool, full_syncs, wait_mode == TH_WAIT);
        pool->reclaim.under_pressure = false;
        th_lanes_resume_aliases(pool);
    }
    return trim(pool, (th_selection){0}, wait_mode);
}

tally_status th_trim_released_pools(th_pool *pool, th_wait_mode wait_mode) {
    const th_selection left_over = {.lanes = TH_LEFT_OVER_LANES};
    bool has_any = pool->cache.released_pools.first != NULL;
    TH_LIST_EACH_BY(th_lane, in_group, lane, &pool->cache.public_lanes)
        has_any |= th_selects_lane(left_over, lane);
    return has_any ? trim(pool, left_over, wait_mode) : TALLY_OK;
}
