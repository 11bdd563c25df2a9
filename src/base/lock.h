/* A lock that costs one atomic instruction when nobody contends, and that survives fork. */
#ifndef TH_BASE_LOCK_H
#define TH_BASE_LOCK_H

#include "base/compiler.h"

#include <stdatomic.h>

/* Zero is unlocked. */
typedef struct th_lock {
    _Atomic uint32_t held;
    _Atomic uint32_t sleepers;
} th_lock;

TH_COLD void th_lock_contend(th_lock *lock);
void th_lock_wake(th_lock *lock);

TH_INLINE bool th_lock_try(th_lock *lock) {
    return atomic_exchange_explicit(&lock->held, 1, memory_order_acquire) == 0;
}

TH_INLINE void th_lock_acquire(th_lock *lock) {
    if (TH_UNLIKELY(!th_lock_try(lock))) {
        th_lock_contend(lock);
    }
}

/* Without a fence between the store and the load, a thread that is just falling asleep can be
 * missed. Sleepers wake by themselves after a moment, which is cheaper than a fence on each call.
 */
TH_INLINE void th_lock_release(th_lock *lock) {
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (TH_UNLIKELY(atomic_load_explicit(&lock->sleepers, memory_order_relaxed) != 0)) {
        th_lock_wake(lock);
    }
}

#endif
