/* The ways in which later folders change the books. */
#ifndef TH_POOL_ACCOUNT_BOOKS_H
#define TH_POOL_ACCOUNT_BOOKS_H

#include "pool/core/state.h"

/* False in a forked child for a block in memory that the parent committed, whoever allocated it.
 * Such a block is no part of the child's live bytes. The two calls below take this as `is_own`,
 * since the warm path knows it without looking. */
TH_INLINE bool th_is_own_block(const th_pool *pool, const th_block *block) {
    return block->region->generation == pool->account.generation;
}

TH_INLINE void th_book_alloc(th_pool *pool, th_column *column, uint64_t requested, uint64_t size,
                             bool is_own) {
    th_books_alloc(&pool->account.books, column, requested, size);
    if (is_own)
        th_live_rise(&pool->account.live, size);
    if (TH_UNLIKELY(size > pool->account.view_counters.xla.largest_block))
        pool->account.view_counters.xla.largest_block = size;
}

/* `into` is TH_CACHED or TH_PENDING. */
TH_INLINE void th_book_free(th_pool *pool, th_column *column, uint64_t requested, uint64_t size,
                            th_quantity into, bool is_own) {
    th_books_free(&pool->account.books, column, requested, size, into);
    if (is_own)
        th_live_fall(&pool->account.live, size);
}

static inline void th_book_reusable(th_pool *pool, th_column *column, uint64_t size) {
    th_books_fall(&pool->account.books, column, TH_PENDING, size);
    th_books_rise(&pool->account.books, column, TH_CACHED, size);
}

static inline void th_book_transfer(th_pool *pool, th_column *from, th_column *to, uint64_t size) {
    th_books_transfer(&pool->account.books, from, to, size);
}

/* `counter` is a field of th_counts. */
#define TH_BOOK_COUNT(pool, counter, amount) ((pool)->account.books.counts.counter += (amount))

static inline void th_set_slow_path_reason(th_pool *pool, uint8_t reason, bool holds) {
    pool->account.slow_path_reasons = (uint8_t)(holds ? pool->account.slow_path_reasons | reason
                                                      : pool->account.slow_path_reasons & ~reason);
}

#endif
