/* For changes that need an empty pool. `purpose` names the change in an error. */
#ifndef TH_POOL_API_EMPTY_H
#define TH_POOL_API_EMPTY_H

#include "pool/core/state.h"

/* Refused while the pool is in use. Otherwise it waits and gives all back, with the lock dropped.
 */
tally_status th_empty_out(th_pool *pool, const char *purpose);
tally_status th_check_empty(const th_pool *pool, const char *purpose);
/* A trim that the caller asked for. It drops the lock meanwhile. */
tally_status th_drain_and_trim(th_pool *pool);

#endif
