/* Sending a stream's requests to a private pool. */
#ifndef TH_POOL_SERVE_PRIVATE_LANES_H
#define TH_POOL_SERVE_PRIVATE_LANES_H

#include "pool/core/state.h"

/* Comes before a private pool's first request, and may drop the lock. */
tally_status th_private_pool_prepare(th_pool *pool, tally_private_pool id, th_wait_mode wait_mode);
/* The stream's lane in a private pool, whether or not it has entered. */
tally_status th_private_lane_open(th_pool *pool, tally_private_pool id, tally_stream handle,
                                  th_lane **lane);
tally_status th_private_pool_enter(th_pool *pool, tally_private_pool id, tally_stream handle,
                                   uint64_t flags);

#endif
