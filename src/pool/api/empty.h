/* For changes that need an empty pool. `purpose` names the change in an error. */
#ifndef TH_POOL_API_EMPTY_H
#define TH_POOL_API_EMPTY_H

#include "pool/core/state.h"

/* Waits and gives all memory back, with the lock dropped. Refused while the pool is in use. */
tally_status th_empty_out(th_pool *pool, const char *purpose);
tally_status th_check_empty(const th_pool *pool, const char *purpose);
/* A trim that the caller asked for. It drops the lock meanwhile. */
tally_status th_drain_and_trim(th_pool *pool);

#endif
