/* Holds the library's locks across fork, so that the child inherits whole data and free locks. */
#ifndef TH_BASE_FORK_H
#define TH_BASE_FORK_H

#include "base/list.h"
#include "base/lock.h"

/* The lock order: a thread that holds a lock takes only locks of a later rank. */
typedef enum th_rank {
    TH_RANK_REGISTRY,
    TH_RANK_DEVICE,
    TH_RANK_WRAPPER,
    TH_RANK_POOL,
    TH_RANK_LEDGER,
    TH_RANK_BACKEND,
    TH_RANK_COUNT
} th_rank;

typedef struct th_fork_guard {
    th_link link;
    th_lock *lock;
    th_rank rank;
    void (*in_child)(struct th_fork_guard *guard);
} th_fork_guard;

/* `in_child`, which may be NULL, runs in the child while the locks of its rank and of all earlier
 * ranks are still held. The caller of these two holds no lock of `rank` or later. */
void th_fork_guard_add(th_fork_guard *guard, th_lock *lock, th_rank rank,
                       void (*in_child)(th_fork_guard *guard));
void th_fork_guard_remove(th_fork_guard *guard);

/* Returns once each thread that now holds a lock of `rank` has let go of it. The caller holds no
 * lock of `rank` or later. */
void th_await_holders(th_rank rank);

#endif
