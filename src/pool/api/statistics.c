#include "pool/api/statistics.h"

#include "pool/account/view_counters.h"

tally_status th_pool_get_stats(tally_allocator *self, tally_stats *stats) {
    th_pool *pool = th_pool_lock(self);
    if (pool->account.combined != NULL)
        th_combined_read(pool->account.combined, stats);
    else
        th_books_read(&pool->account.books, stats);
    return th_pool_unlock(pool, TALLY_OK);
}

tally_status th_pool_reset_peaks(tally_allocator *self) {
    th_pool *pool = th_pool_lock(self);
    th_reset_peaks(pool);
    return th_pool_unlock(pool, TALLY_OK);
}

tally_status th_pool_reset_cumulative(tally_allocator *self) {
    th_pool *pool = th_pool_lock(self);
    th_reset_cumulative(pool);
    return th_pool_unlock(pool, TALLY_OK);
}

th_lock *th_pool_lock_of(th_pool *pool) {
    return &pool->lock;
}

th_books *th_pool_books(th_pool *pool) {
    return th_public_books(pool);
}

bool th_pool_is_combined(th_pool *pool) {
    th_lock_acquire(&pool->lock);
    const bool is_combined = pool->account.combined != NULL;
    th_lock_release(&pool->lock);
    return is_combined;
}
