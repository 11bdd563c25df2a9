/* A lock that costs one atomic instruction when nobody contends, and that survives fork. */
#ifndef TH_BASE_LOCK_H
#define TH_BASE_LOCK_H

#include "base/compiler.h"

#include <stdatomic.h>

/* Zero is unlocked. */
typedef struct th_lock {
    _Atomic uint32_t held;
    _Atomic uint32_t sleepers;
#ifdef TH_CHECK_LOCKS
    unsigned order;            /* rises with its rank; 0 if no other lock is taken under it */
    struct th_lock *next_held; /* of the same thread */
#endif
} th_lock;

/* Debug and sanitizer builds check the use of locks, and stop the process at a fault. */
#ifdef TH_CHECK_LOCKS
#define TH_LOCK_CHECK(check) (check)
#else
#define TH_LOCK_CHECK(check) ((void)0)
#endif
void th_lock_check_order(const th_lock *lock);
void th_lock_check_taken(th_lock *lock);
void th_lock_check_released(th_lock *lock);
void th_lock_check_held(const th_lock *lock);
/* Comes before a call in which the host may wait for a device. */
void th_lock_check_none_held(void);

TH_COLD void th_lock_contend(th_lock *lock);
void th_lock_wake(th_lock *lock);
/* For a destructor. A signal handler may call exit on a thread that holds the lock, so this gives
 * up after about a second. */
bool th_lock_try_at_exit(th_lock *lock);
/* A short sleep, for a thread that holds no lock and waits for another to leave a driver call. */
void th_pause(void);

TH_INLINE bool th_lock_try(th_lock *lock) {
    const bool is_taken = atomic_exchange_explicit(&lock->held, 1, memory_order_acquire) == 0;
    TH_LOCK_CHECK(is_taken ? th_lock_check_taken(lock) : (void)0);
    return is_taken;
}

/* Only a fork takes several locks of one rank. */
TH_INLINE void th_lock_acquire_in_any_order(th_lock *lock) {
    if (TH_UNLIKELY(!th_lock_try(lock)))
        th_lock_contend(lock);
}

TH_INLINE void th_lock_acquire(th_lock *lock) {
    TH_LOCK_CHECK(th_lock_check_order(lock));
    th_lock_acquire_in_any_order(lock);
}

/* Without a fence between the store and the load, a thread that is just falling asleep can be
 * missed. It wakes by itself after a moment, which costs less than a fence on each release. */
TH_INLINE void th_lock_release(th_lock *lock) {
    TH_LOCK_CHECK(th_lock_check_released(lock));
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (TH_UNLIKELY(atomic_load_explicit(&lock->sleepers, memory_order_relaxed) != 0))
        th_lock_wake(lock);
}

#endif
