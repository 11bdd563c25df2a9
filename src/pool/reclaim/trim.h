/* Giving back everything that can go. */
#ifndef TH_POOL_RECLAIM_TRIM_H
#define TH_POOL_RECLAIM_TRIM_H

#include "pool/core/state.h"

/* The same, only for what released private pools have left behind. */
tally_status th_trim_released_pools(th_pool *pool, th_wait_mode wait_mode);
/* Gives back everything that can go: idle memory, then addresses, records and events. */
tally_status th_trim(th_pool *pool, th_wait_mode wait_mode);

#endif
