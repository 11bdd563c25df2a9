#include "base/fork.h"

#include "base/callout.h"

#include <pthread.h>

static struct {
    th_lock lock;
    th_list guards;
} ranks[TH_RANK_COUNT];

/* A driver may start a helper program from a callback. This thread then holds locks already, so the
 * fork takes none, and the child can only exec or exit. */
static void before_fork(void) {
    if (th_is_in_callout())
        return;
    for (int rank = 0; rank < TH_RANK_COUNT; rank++) {
        th_lock_acquire(&ranks[rank].lock);
        TH_LIST_EACH(th_fork_guard, guard, &ranks[rank].guards)
            th_lock_acquire_in_any_order(guard->lock);
    }
}

static void after_fork(bool is_child) {
    if (th_is_in_callout())
        return;
    for (int rank = TH_RANK_COUNT - 1; rank >= 0; rank--) {
        TH_LIST_EACH(th_fork_guard, guard, &ranks[rank].guards) {
            if (is_child && guard->in_child != NULL)
                guard->in_child(guard);
            th_lock_release(guard->lock);
        }
        th_lock_release(&ranks[rank].lock);
    }
}

static void in_parent(void) {
    after_fork(false);
}

static void in_child_process(void) {
    after_fork(true);
}

static void install_handlers(void) {
    /* In the lock order, the lock of a rank's list comes just before the locks on that list. */
    for (unsigned rank = 0; rank < TH_RANK_COUNT; rank++)
        TH_LOCK_CHECK(ranks[rank].lock.order = 2 * rank + 1);
    (void)pthread_atfork(before_fork, in_parent, in_child_process);
}

void th_fork_guard_add(th_fork_guard *guard, th_lock *lock, th_rank rank,
                       void (*in_child)(th_fork_guard *guard)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, install_handlers);
    *guard = (th_fork_guard){.lock = lock, .rank = rank, .in_child = in_child};
    TH_LOCK_CHECK(lock->order = 2 * (unsigned)rank + 2);
    th_lock_acquire(&ranks[rank].lock);
    th_list_append(&ranks[rank].guards, &guard->link);
    th_lock_release(&ranks[rank].lock);
}

void th_fork_guard_remove(th_fork_guard *guard) {
    th_lock_acquire(&ranks[guard->rank].lock);
    th_list_remove(&ranks[guard->rank].guards, &guard->link);
    th_lock_release(&ranks[guard->rank].lock);
}

void th_await_holders(th_rank rank) {
    th_lock_acquire(&ranks[rank].lock);
    TH_LIST_EACH(th_fork_guard, guard, &ranks[rank].guards) {
        th_lock_acquire(guard->lock);
        th_lock_release(guard->lock);
    }
    th_lock_release(&ranks[rank].lock);
}
