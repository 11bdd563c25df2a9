/* Runtimes that hold work on the host, where the pool's events would overtake it. */
#ifndef TH_POOL_ORDER_HOST_QUEUE_H
#define TH_POOL_ORDER_HOST_QUEUE_H

#include "pool/core/state.h"

/* Takes up the backend's own queue, if it has one. */
void th_host_queue_init(th_pool *pool);
/* The first queue stays. */
void th_host_queue_set(th_pool *pool, th_host_queue queue);

/* Drops the lock meanwhile. The queue's threads may allocate, so the caller must have no claim or
 * precedence that they would wait for. `has_helped`, which may be NULL, tells whether events can
 * now vouch for more frees than before. */
tally_status th_host_queue_drain(th_pool *pool, bool *has_helped);
/* The driver has all work from before this reading of the clock. */
void th_host_queue_pass(th_pool *pool, uint64_t clock);

#endif
