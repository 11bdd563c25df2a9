/* Runtimes that hold work on the host, where the pool's events would overtake it. */
#ifndef TH_POOL_ORDER_HOST_QUEUE_H
#define TH_POOL_ORDER_HOST_QUEUE_H

#include "pool/core/state.h"

/* Drops the lock meanwhile. True if events can now vouch for more frees than before. */
bool th_host_queue_drain(th_pool *pool);
/* The first queue stays. */
void th_host_queue_set(th_pool *pool, th_host_queue queue);

#endif
