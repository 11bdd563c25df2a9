/* Giving idle memory back to the driver. */
#ifndef TH_POOL_RECLAIM_RELEASE_H
#define TH_POOL_RECLAIM_RELEASE_H

#include "pool/core/state.h"

tally_status th_release_collected(th_pool *pool, uint64_t target, th_wait_mode wait_mode);
/* Gives back at least `wanted` bytes, or all that is idle. */
tally_status th_idle_release(th_pool *pool, const th_private_pool *only, uint64_t wanted,
                             th_wait_mode wait_mode);
/* Gives back the idle memory that a forked child shares with its parent. */
tally_status th_idle_release_inherited(th_pool *pool);

static inline void th_mark_under_pressure(th_pool *pool) {
    pool->reclaim.under_pressure = true;
}

#endif
