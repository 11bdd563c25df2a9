/* A pool's books in other projects' terms. These take the lock themselves. */
#ifndef TH_POOL_VIEWS_H
#define TH_POOL_VIEWS_H

#include "pool/pool.h"

#include <tallyheap/views.h>

tally_xla_stats th_pool_xla_stats(th_pool *pool);
void th_pool_clear_xla_stats(th_pool *pool);
tally_torch_stats th_pool_torch_stats(th_pool *pool);

#endif
