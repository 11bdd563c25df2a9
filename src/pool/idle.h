/* Memory that no block uses, and giving it back. */
#ifndef TH_POOL_IDLE_H
#define TH_POOL_IDLE_H

#include "pool/state.h"

/* What to do about memory whose stream has not finished with it. */
typedef enum th_patience { TH_SKIP_BUSY, TH_WAIT } th_patience;

static inline th_patience th_allowed_patience(const th_pool *pool) {
    return pool->options.host_wait ? TH_WAIT : TH_SKIP_BUSY;
}

/* Fills pool->idle, longest unused first. */
tally_status th_idle_collect(th_pool *pool);
/* Gives back at least `wanted` bytes, or all that is idle. */
tally_status th_idle_release(th_pool *pool, uint64_t wanted, th_patience patience);
/* Gives back the idle memory that a forked child shares with its parent. */
tally_status th_idle_release_inherited(th_pool *pool);
/* Brings the cache down to its limit. `freed` is the block that has just grown, or NULL. */
tally_status th_idle_apply_cache_limit(th_pool *pool, th_block *freed);
/* Gives back everything that can go: idle memory, then addresses, records and events. */
tally_status th_trim(th_pool *pool, th_patience patience);

#endif
