#include "pool/order/host_queue.h"

#include "pool/core/unlocked.h"
#include "pool/order/capture.h"

static tally_status drain_backend(const th_pool *pool, bool *is_drained) {
    return th_driver_drain(pool->driver, is_drained);
}

void th_host_queue_init(th_pool *pool) {
    if (pool->driver->table.drain != NULL)
        th_host_queue_set(pool, (th_host_queue){drain_backend});
}

void th_host_queue_set(th_pool *pool, th_host_queue queue) {
    if (pool->order.host_queue.drain == NULL) {
        pool->order.host_queue = queue;
        pool->order.submitted = pool->order.clock;
    }
}

tally_status th_host_queue_drain(th_pool *pool, bool *has_helped) {
    static _Thread_local bool is_draining;
    /* Read first: what other threads queue and free during the drain is not covered by it. */
    const uint64_t clock = pool->order.clock;
    const th_host_queue queue = pool->order.host_queue;
    tally_status status = TALLY_OK;
    bool is_drained = false;
    if (pool->order.submitted < clock && !is_draining && !th_is_capturing(pool)) {
        th_pool_unlock_for_callback(pool);
        is_draining = true;
        status = queue.drain(pool, &is_drained);
        is_draining = false;
        th_pool_lock_after_callback(pool);
    }
    if (is_drained)
        th_host_queue_pass(pool, clock);
    if (has_helped != NULL)
        *has_helped = is_drained;
    return status;
}

void th_host_queue_pass(th_pool *pool, uint64_t clock) {
    pool->order.submitted = th_max(pool->order.submitted, clock);
}
