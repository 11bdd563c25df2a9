/* Runtimes that hold work on the host, where the pool's events would overtake it. */
#ifndef TH_POOL_HOST_QUEUE_H
#define TH_POOL_HOST_QUEUE_H

#include "pool/state.h"

/* Drops the lock meanwhile. True if events can now vouch for more frees than before. */
bool th_host_queue_drain(th_pool *pool);

#endif
