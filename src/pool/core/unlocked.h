/* Dropping the lock in the middle of a call.
 *
 * The host never waits for a device under the lock. A caller first claims what it will need
 * afterwards, so that other threads leave it alone, and trusts no other pointer once it is back. */
#ifndef TH_POOL_CORE_UNLOCKED_H
#define TH_POOL_CORE_UNLOCKED_H

#include "pool/core/state.h"

/* The pool cannot be destroyed between these two. */
void th_pool_unlock_for_callback(th_pool *pool);
void th_pool_lock_after_callback(th_pool *pool);

/* Evaluates a driver call that may wait for the device. A synchronous device has no work to wait
 * for, so there the lock stays, and a fork never finds a change half made. */
#define TH_UNLOCKED(pool, call) (th_unlock_for_driver(pool), th_lock_after_driver(pool, call))
void th_unlock_for_driver(th_pool *pool);
tally_status th_lock_after_driver(th_pool *pool, tally_status status);

/* A change of the pool's memory that drops the lock on its way. Until it ends, what it has claimed
 * serves nobody else, so nobody may conclude that memory has run out. */
typedef struct th_change {
    th_link link;
    uint64_t serial;
} th_change;

void th_change_begin(th_pool *pool, th_change *change);
void th_change_end(th_pool *pool, th_change *change);
/* Waits for the changes that began before `own`, or before now if that is NULL. True if there were
 * any, and the lock was dropped. */
bool th_changes_await(th_pool *pool, const th_change *own);
/* In a forked child, whose other threads are gone. What they had claimed stays claimed. */
void th_changes_forget(th_pool *pool);

#endif
