/* Requests that name their private pool, and perhaps their address.
 *
 * Wrappers must see such a request like any other, and have no place for those two. So they travel
 * beside it, with the thread. */
#ifndef TH_POOL_ROUTES_H
#define TH_POOL_ROUTES_H

#include "pool/request.h"

/* Moves this thread's route into the request, if it has one for this pool. */
void th_route_take(const th_pool *pool, th_request *request);
/* Claims the range that the request names. Otherwise like th_request_place. */
tally_status th_request_place_at(th_pool *pool, th_request *request, th_block **claimed);

#endif
