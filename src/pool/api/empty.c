#include "pool/api/empty.h"

#include "base/size_text.h"
#include "pool/cache/workspace.h"
#include "pool/order/capture.h"
#include "pool/order/host_queue.h"
#include "pool/reclaim/trim.h"

#include <inttypes.h>

static tally_status refuse(const th_pool *pool, const char *purpose, const char *reason) {
    return th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: %s", purpose, pool->owner.device_name,
                   reason);
}

static tally_status check_unheld(const th_pool *pool, const char *purpose) {
    if (pool->account.observers.first != NULL)
        return refuse(pool, purpose, "it still has an observer");
    if (th_lookup_count(&pool->memory.pins) > 0)
        return refuse(pool, purpose, "a range is still pinned");
    if (pool->cache.held_pools.first != NULL)
        return refuse(pool, purpose, "a private pool still has references");
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes)
        if (lane->requests > 0)
            return refuse(pool, purpose, "a call on it is in progress");
    /* A synchronous pool ignores captures. But one of its own that never ended would hold up every
     * other pool. */
    return th_is_capturing(pool) || pool->order.captures > 0
               ? refuse(pool, purpose, "a graph is being captured")
               : TALLY_OK;
}

/* A released workspace is live only until a trim. */
static tally_status check_no_block(const th_pool *pool, const char *purpose) {
    uint64_t live = th_current(pool, TH_BLOCKS);
    uint64_t bytes = th_current(pool, TH_REQUESTED);
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (lane->workspace.block != NULL && !lane->workspace.is_held) {
            live--;
            bytes -= lane->workspace.block->used.requested;
        }
    }
    return live == 0 ? TALLY_OK
                     : th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: %" PRIu64 " live %s %s",
                               purpose, pool->owner.device_name, live,
                               live == 1 ? "block holds" : "blocks hold", TH_SIZE(bytes));
}

tally_status th_check_empty(const th_pool *pool, const char *purpose) {
    TH_TRY(check_unheld(pool, purpose));
    TH_TRY(check_no_block(pool, purpose));
    if (pool->memory.regions.first == NULL && th_lookup_count(&pool->cache.private_pools) == 0 &&
        th_current(pool, TH_COMMITTED) == 0)
        return TALLY_OK;
    return refuse(pool, purpose,
                  pool->order.submitted < pool->order.clock ? "work may still wait in a host queue"
                  : pool->cache.freed_exports.first != NULL
                      ? "another process still holds a block"
                      : "one of its streams is capturing, or another thread is using it");
}

tally_status th_drain_and_trim(th_pool *pool) {
    /* The end of a workspace is a free, which the drain must cover. */
    if (!th_is_capturing(pool))
        th_workspaces_drop(pool, (th_selection){0});
    TH_TRY(th_host_queue_drain(pool, NULL));
    return th_trim(pool, TH_WAIT);
}

tally_status th_empty_out(th_pool *pool, const char *purpose) {
    TH_TRY(check_unheld(pool, purpose));
    TH_TRY(check_no_block(pool, purpose));
    TH_TRY(th_drain_and_trim(pool));
    return th_check_empty(pool, purpose);
}
