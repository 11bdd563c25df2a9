#include "pool/api/statistics.h"

#include "pool/account/view_counters.h"

tally_status th_pool_get_stats(tally_allocator *self, tally_stats *stats) {
    th_pool *pool = th_pool_lock(self);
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

th_books *th_pool_books(th_pool *pool, th_lock **lock) {
    *lock = &pool->lock;
    return &pool->account.books;
}
