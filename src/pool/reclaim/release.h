/* Giving back memory and mappings whose work has finished.
 *
 * Nothing here waits for that work, but each call may drop the lock. */
#ifndef TH_POOL_RECLAIM_RELEASE_H
#define TH_POOL_RECLAIM_RELEASE_H

#include "pool/memory/idle.h"

/* Gives back at least `wanted` bytes, or all that it can. */
tally_status th_release_idle(th_pool *pool, th_selection selection, uint64_t wanted);
/* Unmaps the mappings that are not their extent's active one. */
tally_status th_release_spares(th_pool *pool, th_selection selection);
/* Gives back the idle memory that a forked child shares with its parent, once. */
tally_status th_release_inherited(th_pool *pool);

static inline void th_mark_under_pressure(th_pool *pool) {
    pool->reclaim.under_pressure = true;
}

#endif
