/* Lanes whose memory is left alone while a graph may refer to it. */
#ifndef TH_POOL_PRIVATE_POOLS_H
#define TH_POOL_PRIVATE_POOLS_H

#include "pool/idle.h"

/* Ends the released pools that had to wait for their streams, if those are done. */
tally_status th_private_pools_collect(th_pool *pool, th_patience patience);

#endif
