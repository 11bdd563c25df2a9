/* Requests that name their private pool, and perhaps their address.
 *
 * Wrappers must see such a request like any other, and have no place for those two. So they travel
 * beside it, with the thread. */
#ifndef TH_POOL_SERVE_ROUTES_H
#define TH_POOL_SERVE_ROUTES_H

#include "pool/serve/request.h"

typedef struct th_route {
    th_pool *pool;
    tally_private_pool private_pool;
    uint64_t address;
    unsigned depth; /* of pressure callbacks when it began */
} th_route;

/* Sets this thread's route. `outer` gets the former one, which exists inside a pressure
 * callback. */
tally_status th_route_begin(th_route route, th_route *outer);
void th_route_end(th_pool *pool, th_route outer);
/* Moves this thread's route into the request, if it has one for this pool. */
void th_route_take(const th_pool *pool, th_request *request);
/* Claims the range that the request names. Otherwise like th_request_place. */
tally_status th_request_place_at(th_pool *pool, th_request *request, th_block **claimed);

#endif
