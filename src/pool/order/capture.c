#include "pool/order/capture.h"

static _Atomic int captures;
static _Atomic int calls_before_capture;

void th_count_capture(int change) {
    atomic_fetch_add(&captures, change);
}

bool th_is_capturing(const th_pool *pool) {
    return atomic_load(&captures) > 0 && !th_driver_is_synchronous(pool->driver);
}

tally_status th_check_may_wait(const th_pool *pool) {
    return th_is_capturing(pool)
               ? th_fail(TALLY_ERROR_IN_USE, "%s cannot wait for an event during a capture",
                         pool->driver->name)
               : TALLY_OK;
}

tally_status th_count_own_capture(th_pool *pool, int change) {
    if (change < 0 && pool->order.captures == 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "no capture has begun on %s",
                       pool->owner.device_name);
    }
    pool->order.captures += (uint64_t)change;
    th_count_capture(change);
    return TALLY_OK;
}

void th_hold_back_captures(const th_pool *pool) {
    atomic_fetch_add(&calls_before_capture, !th_driver_is_synchronous(pool->driver));
}

tally_status th_let_captures_begin(const th_pool *pool, tally_status status) {
    atomic_fetch_sub(&calls_before_capture, !th_driver_is_synchronous(pool->driver));
    return status;
}

void th_await_capture_start(void) {
    /* A thread that saw no capture counts its call before it releases its pool's lock. So once each
     * lock has been free, the count is complete. */
    th_await_holders(TH_RANK_POOL);
    while (atomic_load(&calls_before_capture) > 0)
        th_pause();
}

void th_capture_after_fork(void) {
    atomic_store(&calls_before_capture, 0);
}
