/* The option cache_limit. */
#ifndef TH_POOL_RECLAIM_CACHE_LIMIT_H
#define TH_POOL_RECLAIM_CACHE_LIMIT_H

#include "pool/core/state.h"

/* The same without a wait, after a request has collected pending blocks. */
tally_status th_idle_restore_cache_limit(th_pool *pool);
/* Brings the cache down to its limit, with the pending blocks that have become part of it. `freed`
 * is the block that has just grown or become pending, or NULL. */
tally_status th_idle_apply_cache_limit(th_pool *pool, th_block *freed);

#endif
