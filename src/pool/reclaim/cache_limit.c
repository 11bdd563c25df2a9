#include "pool/reclaim/cache_limit.h"

#include "pool/cache/pending.h"
#include "pool/memory/idle.h"
#include "pool/reclaim/release.h"

tally_status th_idle_restore_cache_limit(th_pool *pool) {
    const uint64_t cached = th_current(pool, TH_CACHED);
    return cached > pool->options.cache_limit
               ? th_idle_release(pool, NULL, cached - pool->options.cache_limit, TH_SKIP_BUSY)
               : TALLY_OK;
}

tally_status th_idle_apply_cache_limit(th_pool *pool, th_block *freed) {
    const uint64_t pending = th_current(pool, TH_PENDING);
    if (pending > 0 && th_current(pool, TH_CACHED) + pending > pool->options.cache_limit) {
        /* Blocks that return may swallow `freed`, even if a later stream then fails. */
        (void)th_pending_collect(pool, TH_SKIP_BUSY);
        freed = th_current(pool, TH_PENDING) < pending ? NULL : freed;
    }
    const uint64_t cached = th_current(pool, TH_CACHED);
    if (cached <= pool->options.cache_limit) {
        return TALLY_OK;
    }
    /* A cache of pieces can stay over its limit, and must not cost each free a search. */
    if (freed != NULL) {
        TH_TRY(th_idle_collect_in(pool, freed));
        if (pool->memory.idle.count == 0) {
            return TALLY_OK;
        }
    }
    return th_idle_release(pool, NULL, cached - pool->options.cache_limit,
                           th_allowed_wait_mode(pool));
}
