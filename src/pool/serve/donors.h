/* Choosing the idle extents that a request takes instead of new memory. */
#ifndef TH_POOL_SERVE_DONORS_H
#define TH_POOL_SERVE_DONORS_H

#include "pool/order/handover.h"
#include "pool/serve/request.h"

/* It holds good only until the lock is dropped. */
typedef struct th_donors {
    th_handover handover;
    th_mapping *first, *last; /* active, and linked by next_donor */
    uint64_t bytes;
} th_donors;

/* Whether the request's arena can take idle extents at all. */
bool th_can_stitch(const th_pool *pool, const th_request *request);
/* Chooses extents for `missing` bytes, if the policy wants any. None is larger than `room`. */
tally_status th_choose_donors(th_pool *pool, th_request *request, uint64_t missing, uint64_t room,
                              th_donors *donors);

/* A graph's memory must have no other address. An arena that has given up aliases and is short
 * moves its extents, which costs waits but leaves no obstacles. */
static inline bool th_uses_aliases(const th_pool *pool, const th_request *request) {
    const th_arena *arena = request->arena;
    return th_has_flag(pool, TALLY_BACKEND_ALIASING) && arena->lane->private_pool == NULL &&
           !(arena->has_given_up_aliases && pool->reclaim.under_pressure);
}

#endif
