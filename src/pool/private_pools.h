/* Lanes whose memory is left alone while a graph may refer to it. */
#ifndef TH_POOL_PRIVATE_POOLS_H
#define TH_POOL_PRIVATE_POOLS_H

#include "pool/idle.h"

/* Ends the released pools that had to wait for their streams, if those are done. */
tally_status th_private_pools_collect(th_pool *pool, th_patience patience);
tally_status th_private_pool_find(const th_pool *pool, tally_private_pool id,
                                  th_private_pool **found);
/* The stream's lane in a private pool, whether or not it has entered. */
tally_status th_private_lane_open(th_pool *pool, tally_private_pool id, tally_stream handle,
                                  th_lane **lane);

#endif
