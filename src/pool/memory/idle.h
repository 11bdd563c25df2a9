/* Memory that no block uses. */
#ifndef TH_POOL_MEMORY_IDLE_H
#define TH_POOL_MEMORY_IDLE_H

#include "pool/core/state.h"

/* The oldest is the likeliest to need no wait. The highest is the last that placement will want. */
typedef enum th_idle_order { TH_OLDEST_FIRST, TH_HIGHEST_FIRST } th_idle_order;

tally_status th_idle_collect_in(th_pool *pool, th_block *block);
void th_idle_keep(th_pool *pool, bool (*is_wanted)(const th_lane *lane));
/* Fills pool->memory.idle. Private pools and pinned ranges are never idle. */
tally_status th_idle_collect(th_pool *pool, const th_private_pool *only, th_idle_order order);
/* Unmaps an idle extent everywhere, which leaves it unmapped. Its stream is done with it. */
tally_status th_idle_unmap(th_pool *pool, const th_idle *idle);

/* Keeps the warm path away from memory that is about to go, or to gain a second address. */
static inline void th_idle_mark_unready(const th_idle *idle) {
    th_block *block = idle->block;
    block->free.ready = th_min(block->free.ready, idle->span.address - block->address);
}

#endif
