/* Mapping idle extents where a request needs memory, instead of growing. */
#ifndef TH_POOL_SERVE_STITCH_H
#define TH_POOL_SERVE_STITCH_H

#include "pool/order/handover.h"
#include "pool/serve/request.h"

/* Idle extents that may serve a request. It holds good only until the lock is dropped. */
typedef struct th_donors {
    th_handover handover;
    size_t count; /* they are the first of pool->memory.idle */
    uint64_t bytes;
} th_donors;

/* Whether the request's arena can take idle extents at all. */
bool th_can_stitch(const th_pool *pool, const th_request *request);
/* Chooses extents for `missing` bytes, if the policy wants any. None is larger than `room`. */
tally_status th_choose_donors(th_pool *pool, th_request *request, uint64_t missing, uint64_t room,
                              th_donors *donors);
/* Maps them into the block's gaps. Those that cannot have a second address are only unmapped, which
 * drops the lock. */
tally_status th_stitch(th_pool *pool, const th_request *request, const th_donors *donors,
                       th_block *claimed);

/* A graph's memory must have no other address. An arena that has given up aliases and is short
 * moves its extents, which costs waits but leaves no obstacles. */
static inline bool th_uses_aliases(const th_pool *pool, const th_request *request) {
    const th_arena *arena = request->arena;
    return th_has_flag(pool, TALLY_BACKEND_ALIASING) && arena->lane->private_pool == NULL &&
           !(arena->has_given_up_aliases && pool->reclaim.under_pressure);
}

/* Comes before an attempt. An arena that aliases do not help starts again without them. */
tally_status th_reconsider_aliases(th_pool *pool, const th_request *request);

#endif
