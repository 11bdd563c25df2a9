/* The bound on the cache. Each call may drop the lock. None can fail: what the driver will not take
 * back stays cached. */
#ifndef TH_POOL_RECLAIM_CACHE_LIMIT_H
#define TH_POOL_RECLAIM_CACHE_LIMIT_H

#include "pool/core/state.h"

/* Sets the bound. Memory goes back with the next of the calls below. */
void th_cache_limit_set(th_pool *pool, uint64_t bound);
/* After a free, which never waits. `freed` is the block that has just grown or become pending, or
 * NULL if several may have. Memory that is still busy is owed, and goes with a later call. */
void th_cache_limit_after_free(th_pool *pool, const th_block *freed);
/* Comes after an allocation. It waits only with undeclared uses, where nothing else can show that
 * owed memory is idle. */
void th_cache_limit_after_alloc(th_pool *pool, bool has_collected_pending);
void th_cache_limit_apply(th_pool *pool, th_wait_mode wait_mode);

#endif
