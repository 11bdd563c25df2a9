/* The books' side of getting memory from the driver and giving it back. */
#include "pool/committed.h"

void th_book_committed(th_pool *pool, th_size_class size_class, uint64_t size) {
    th_books_rise(&pool->books, &pool->books.classes[size_class], TH_COMMITTED, size);
    th_books_rise(&pool->books, &pool->books.classes[size_class], TH_CACHED, size);
    pool->books.counts.driver_allocs++;
}

void th_book_released(th_pool *pool, th_size_class size_class, uint64_t size, uint32_t generation) {
    pool->inherited_bytes -= generation != pool->generation ? size : 0;
    th_books_fall(&pool->books, &pool->books.classes[size_class], TH_COMMITTED, size);
    th_books_fall(&pool->books, &pool->books.classes[size_class], TH_CACHED, size);
    pool->books.counts.driver_frees++;
}

void th_book_workspace(th_pool *pool, int64_t change) {
    pool->workspace_bytes += (uint64_t)change;
}

void th_book_inherited(th_pool *pool) {
    pool->generation++;
    pool->inherited_bytes = th_current(pool, TH_COMMITTED);
}
