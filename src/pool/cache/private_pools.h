/* Lanes whose memory is left alone while a graph may refer to it. */
#ifndef TH_POOL_CACHE_PRIVATE_POOLS_H
#define TH_POOL_CACHE_PRIVATE_POOLS_H

#include "pool/core/state.h"

tally_status th_private_pool_find(const th_pool *pool, tally_private_pool id,
                                  th_private_pool **found);
tally_status th_private_pool_create(th_pool *pool, tally_private_pool *id);
/* Ends the released pools that had to wait for their streams, if those are done. */
tally_status th_private_pools_collect(th_pool *pool);
tally_status th_private_pool_add_reference(th_pool *pool, tally_private_pool id, int64_t change);
tally_status th_private_pool_open_lane(th_pool *pool, th_private_pool *private_pool,
                                       th_stream *stream, th_lane **found);
tally_status th_private_pool_leave(th_pool *pool, tally_stream handle);

#endif
