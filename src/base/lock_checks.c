/* The locks that each thread holds, in builds that check them. */
#include "base/lock.h"
#include "base/status.h"

#ifdef TH_CHECK_LOCKS

static _Thread_local th_lock *newest;

static void require(bool holds, const char *fault) {
    if (!holds) {
        th_warn("%s", fault);
        __builtin_trap();
    }
}

static th_lock **place_of(const th_lock *lock) {
    th_lock **place = &newest;
    while (*place != NULL && *place != lock)
        place = &(*place)->next_held;
    require(*place != NULL, "a lock that must be held is not");
    return place;
}

void th_lock_check_order(const th_lock *lock) {
    for (const th_lock *held = newest; held != NULL; held = held->next_held) {
        require(held->order != 0 && (lock->order == 0 || held->order < lock->order),
                "a lock is taken out of order");
    }
}

void th_lock_check_taken(th_lock *lock) {
    lock->next_held = newest;
    newest = lock;
}

void th_lock_check_released(th_lock *lock) {
    *place_of(lock) = lock->next_held;
}

void th_lock_check_held(const th_lock *lock) {
    (void)place_of(lock);
}

void th_lock_check_none_held(void) {
    require(newest == NULL, "a lock is held while the host may wait for a device");
}

#endif
