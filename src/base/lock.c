#include "base/lock.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { FIRST_BACKOFF = 16, LAST_BACKOFF = 1024, SLEEP_NANOSECONDS = 2000000 };
enum { PAUSE_NANOSECONDS = 50000 };

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#else
    atomic_signal_fence(memory_order_seq_cst);
#endif
}

/* Backing off lets the holder run several calls on a warm cache line. */
static bool spin(th_lock *lock) {
    for (int backoff = FIRST_BACKOFF; backoff <= LAST_BACKOFF; backoff *= 2) {
        for (int i = 0; i < backoff; i++)
            relax();
        if (atomic_load_explicit(&lock->held, memory_order_relaxed) == 0 && th_lock_try(lock))
            return true;
    }
    return false;
}

void th_lock_contend(th_lock *lock) {
    const struct timespec longest = {.tv_nsec = SLEEP_NANOSECONDS};
    while (!spin(lock)) {
        atomic_fetch_add(&lock->sleepers, 1);
        (void)syscall(SYS_futex, &lock->held, FUTEX_WAIT_PRIVATE, 1, &longest, NULL, 0);
        if (th_lock_try(lock))
            return;
    }
}

/* The waker clears the count, so that the calls after it make no system call. */
void th_lock_wake(th_lock *lock) {
    if (atomic_exchange(&lock->sleepers, 0) != 0)
        (void)syscall(SYS_futex, &lock->held, FUTEX_WAKE_PRIVATE, INT32_MAX, NULL, NULL, 0);
}

bool th_lock_try_at_exit(th_lock *lock) {
    enum { MOST_TRIES = 1000, NANOSECONDS_BETWEEN = 1000000 };
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        if (th_lock_try(lock))
            return true;
        (void)nanosleep(&(struct timespec){.tv_nsec = NANOSECONDS_BETWEEN}, NULL);
    }
    return false;
}

void th_pause(void) {
    (void)nanosleep(&(struct timespec){.tv_nsec = PAUSE_NANOSECONDS}, NULL);
}
