/* Memory that no block uses, and giving it back. */
#ifndef TH_POOL_IDLE_H
#define TH_POOL_IDLE_H

#include "pool/state.h"

/* What to do about memory whose stream has not finished with it. */
typedef enum th_patience { TH_SKIP_BUSY, TH_WAIT } th_patience;

static inline th_patience th_allowed_patience(const th_pool *pool) {
    return pool->options.host_wait ? TH_WAIT : TH_SKIP_BUSY;
}

/* Keeps the warm path away from memory that is about to go, or to gain a second address. */
static inline void th_idle_mark_unready(const th_idle *idle) {
    th_block *block = idle->block;
    block->free.ready = th_min(block->free.ready, idle->span.address - block->address);
}

/* The oldest is the likeliest to need no wait. The highest is the last that placement will want. */
typedef enum th_idle_order { TH_OLDEST_FIRST, TH_HIGHEST_FIRST } th_idle_order;

/* Fills pool->idle. Private pools and pinned ranges are never idle. */
tally_status th_idle_collect(th_pool *pool, th_idle_order order);
/* Unmaps an idle extent everywhere, which leaves it loose. Its stream is done with it. */
tally_status th_idle_unmap(th_pool *pool, const th_idle *idle);
/* Gives back at least `wanted` bytes, or all that is idle. */
tally_status th_idle_release(th_pool *pool, uint64_t wanted, th_patience patience);
/* Gives back the idle memory that a forked child shares with its parent. */
tally_status th_idle_release_inherited(th_pool *pool);
/* Brings the cache down to its limit, with the pending blocks that have become part of it. `freed`
 * is the block that has just grown or become pending, or NULL. */
tally_status th_idle_apply_cache_limit(th_pool *pool, th_block *freed);
/* The same without a wait, after a request has collected pending blocks. */
tally_status th_idle_restore_cache_limit(th_pool *pool);
/* Gives back everything that can go: idle memory, then addresses, records and events. */
tally_status th_trim(th_pool *pool, th_patience patience);
/* The same, only for what released private pools have left behind. */
tally_status th_trim_released_pools(th_pool *pool, th_patience patience);

#endif
