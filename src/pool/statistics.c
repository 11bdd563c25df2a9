/* Reading and resetting a pool's books. */
#include "pool/operations.h"

tally_status th_pool_get_stats(tally_allocator *self, tally_stats *stats) {
    th_pool *pool = th_pool_lock(self);
    th_books_read(&pool->books, stats);
    return th_pool_unlock(pool, TALLY_OK);
}

tally_status th_pool_reset_peaks(tally_allocator *self) {
    th_pool *pool = th_pool_lock(self);
    th_books_reset_peaks(&pool->books);
    th_torch_reset_peaks(&pool->notes.torch, &pool->books);
    th_xla_reset_peak(&pool->notes.xla, &pool->books);
    th_tags_reset_peaks(&pool->notes.tags);
    return th_pool_unlock(pool, TALLY_OK);
}

tally_status th_pool_reset_cumulative(tally_allocator *self) {
    th_pool *pool = th_pool_lock(self);
    th_books_reset_cumulative(&pool->books);
    th_torch_reset_cumulative(&pool->notes.torch);
    th_xla_reset_count(&pool->notes.xla);
    return th_pool_unlock(pool, TALLY_OK);
}
