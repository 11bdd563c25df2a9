#include "pool/reclaim/cache_limit.h"

#include "pool/account/books.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/memory/idle.h"
#include "pool/order/handover.h"
#include "pool/reclaim/release.h"
#include "pool/reclaim/wait.h"

/* Scans for owed memory are spaced out, so that a call pays for about this many extents. */
enum { EXTENTS_PER_CALL = 16 };

static uint64_t excess(const th_pool *pool) {
    return th_less(th_current(pool, TH_CACHED), pool->reclaim.cache_bound);
}

static bool has_busy_memory(th_pool *pool) {
    return th_idle_collect(pool, (th_selection){0}, TH_OLDEST_FIRST) != TALLY_OK ||
           pool->memory.idle.count > 0;
}

/* While memory is owed, the next allocation is kept off the warm path, so that it gives some
 * back. */
static void set_owed(th_pool *pool, bool is_owed) {
    pool->reclaim.owes_cache = is_owed;
    pool->reclaim.calls_until_scan = pool->memory.idle.count / EXTENTS_PER_CALL;
    if (is_owed)
        th_forget_warm_lanes(pool);
}

static bool is_time_to_scan(th_pool *pool) {
    return pool->reclaim.owes_cache &&
           (th_has_undeclared_uses(pool) || pool->reclaim.calls_until_scan-- == 0);
}

static void collect_pending(th_pool *pool) {
    if (th_current(pool, TH_CACHED) + th_current(pool, TH_PENDING) > pool->reclaim.cache_bound)
        (void)th_pending_collect(pool);
}

static void release_excess(th_pool *pool, th_wait_mode wait_mode) {
    const th_selection all = {0};
    th_wait wait = {.mode = wait_mode};
    bool goes_on = true;
    while (goes_on && th_release_idle(pool, all, excess(pool)) == TALLY_OK) {
        wait.wanted = excess(pool);
        goes_on = false;
        if (wait_mode != TH_SKIP_BUSY && wait.wanted > 0 && has_busy_memory(pool)) {
            (void)th_wait_once(pool, &wait, &goes_on);
            collect_pending(pool);
        }
    }
    set_owed(pool, excess(pool) > 0 && has_busy_memory(pool));
}

void th_cache_limit_set(th_pool *pool, uint64_t bound) {
    pool->reclaim.cache_bound = bound;
    th_set_slow_path_reason(pool, TH_SLOW_CACHE_LIMIT, bound != TH_NO_BOUND);
}

void th_cache_limit_apply(th_pool *pool, th_wait_mode wait_mode) {
    collect_pending(pool);
    release_excess(pool, wait_mode);
}

void th_cache_limit_after_free(th_pool *pool, const th_block *freed) {
    if (pool->reclaim.cache_bound == TH_NO_BOUND)
        return;
    /* If this free left no whole extent idle, nothing new can be released: skip the scan. */
    const bool may_help = freed == NULL || th_has_idle_memory(freed) || is_time_to_scan(pool);
    const uint64_t pending = th_current(pool, TH_PENDING);
    collect_pending(pool);
    pool->reclaim.owes_cache &= excess(pool) > 0;
    if (excess(pool) == 0 || !(may_help || th_current(pool, TH_PENDING) < pending))
        return;
    if (th_has_undeclared_uses(pool))
        set_owed(pool, true);
    else
        release_excess(pool, TH_SKIP_BUSY);
}

void th_cache_limit_after_alloc(th_pool *pool, bool has_collected_pending) {
    if (is_time_to_scan(pool) || (has_collected_pending && excess(pool) > 0)) {
        release_excess(pool,
                       th_has_undeclared_uses(pool) ? th_allowed_wait_mode(pool) : TH_SKIP_BUSY);
    }
}
