/* Giving back what can go, with or without waiting. Each call may drop the lock. */
#ifndef TH_POOL_RECLAIM_TRIM_H
#define TH_POOL_RECLAIM_TRIM_H

#include "pool/memory/idle.h"

/* Lets the pool have what has come free since it last looked: pending blocks, released private
 * pools, and the released workspaces of the selected lanes. */
tally_status th_gather(th_pool *pool, th_selection selection);
/* Gives back at least `wanted` bytes, or all that is idle. */
tally_status th_shrink(th_pool *pool, th_selection selection, uint64_t wanted,
                       th_wait_mode wait_mode);
/* Gives back all idle memory, then addresses, records and events. */
tally_status th_trim(th_pool *pool, th_wait_mode wait_mode);
/* The same, only for what released private pools have left behind. */
tally_status th_trim_released_pools(th_pool *pool, th_wait_mode wait_mode);

#endif
