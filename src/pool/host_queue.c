#include "pool/host_queue.h"

#include "pool/fences.h"

void th_pool_expect_host_queue(th_pool *pool, th_host_queue queue) {
    th_lock_acquire(&pool->lock);
    if (pool->host_queue.drain == NULL) {
        pool->host_queue = queue;
        pool->submitted = pool->clock;
    }
    th_lock_release(&pool->lock);
}

bool th_host_queue_drain(th_pool *pool) {
    static _Thread_local bool is_draining;
    /* Read first: what other threads queue and free during the drain is not covered by it. */
    const uint64_t clock = pool->clock;
    const th_host_queue queue = pool->host_queue;
    if (pool->submitted >= clock || is_draining || th_is_capturing(pool)) {
        return false;
    }
    th_pool_step_out(pool);
    is_draining = true;
    const bool is_drained = queue.drain(pool->owner.device);
    is_draining = false;
    th_pool_step_in(pool);
    if (is_drained) {
        pool->submitted = th_max(pool->submitted, clock);
    }
    return is_drained;
}
