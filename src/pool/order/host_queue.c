#include "pool/order/host_queue.h"

#include "pool/core/unlocked.h"
#include "pool/order/capture.h"

void th_host_queue_set(th_pool *pool, th_host_queue queue) {
    if (pool->order.host_queue.drain == NULL) {
        pool->order.host_queue = queue;
        pool->order.submitted = pool->order.clock;
    }
}

bool th_host_queue_drain(th_pool *pool) {
    static _Thread_local bool is_draining;
    /* Read first: what other threads queue and free during the drain is not covered by it. */
    const uint64_t clock = pool->order.clock;
    const th_host_queue queue = pool->order.host_queue;
    if (pool->order.submitted >= clock || is_draining || th_is_capturing(pool))
        return false;
    th_pool_unlock_for_callback(pool);
    is_draining = true;
    const bool is_drained = queue.drain(pool->owner.device);
    is_draining = false;
    th_pool_lock_after_callback(pool);
    if (is_drained)
        pool->order.submitted = th_max(pool->order.submitted, clock);
    return is_drained;
}
