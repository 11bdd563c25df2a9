#include "pool/core/unlocked.h"

void th_pool_unlock_for_callback(th_pool *pool) {
    pool->calls_outside++;
    th_lock_release(&pool->lock);
}

void th_pool_lock_after_callback(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    pool->calls_outside -= pool->calls_outside > 0; /* a fork may have cleared it */
}

void th_unlock_for_driver(th_pool *pool) {
    if (!th_driver_is_synchronous(pool->driver)) {
        th_pool_unlock_for_callback(pool);
        TH_LOCK_CHECK(th_lock_check_none_held());
    }
}

tally_status th_lock_after_driver(th_pool *pool, tally_status status) {
    if (!th_driver_is_synchronous(pool->driver))
        th_pool_lock_after_callback(pool);
    return status;
}

void th_change_begin(th_pool *pool, th_change *change) {
    change->serial = ++pool->changes_ever;
    th_list_append(&pool->changes, &change->link);
}

void th_change_end(th_pool *pool, th_change *change) {
    th_list_remove(&pool->changes, &change->link);
}

bool th_changes_await(th_pool *pool, const th_change *own) {
    const uint64_t last = own != NULL ? own->serial - 1 : pool->changes_ever;
    bool has_waited = false;
    while (pool->changes.first != NULL &&
           TH_LIST_FIRST(th_change, &pool->changes)->serial <= last) {
        th_pool_unlock_for_callback(pool);
        th_pause();
        th_pool_lock_after_callback(pool);
        has_waited = true;
    }
    return has_waited;
}

void th_changes_forget(th_pool *pool) {
    pool->calls_outside = 0;
    pool->changes = (th_list){0};
}
