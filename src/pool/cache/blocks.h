/* A block's way out of the cache and back into it. */
#ifndef TH_POOL_CACHE_BLOCKS_H
#define TH_POOL_CACHE_BLOCKS_H

#include "pool/account/books.h"

/* Puts a block that was handed out back among the free ones, and returns the merged block. */
th_block *th_block_recycle(th_pool *pool, th_block *block, uint64_t freed_at);
/* Ends a live block whose last use is stamped `freed_at`, and returns the block that holds it
 * now. The caller applies the cache limit. */
th_block *th_block_end(th_pool *pool, th_block *block, uint64_t freed_at);
/* Records events at once on those of a block's streams that may be destroyed before anybody asks
 * about them. */
tally_status th_block_record(th_pool *pool, const th_block *block, uint64_t freed_at);

/* The block, in any state, around an address that has or had memory, or NULL. It walks the heap. */
th_block *th_block_around(const th_pool *pool, uint64_t address);
/* Finds a live block, or says what is wrong with the pointer. */
tally_status th_block_find(th_pool *pool, const void *pointer, th_block **block);

/* Hands out a claimed block. The table of live blocks has room. */
TH_INLINE void th_block_hand_out(th_pool *pool, th_column *column, th_block *block,
                                 uint64_t requested, bool is_own) {
    block->state = TH_BLOCK_LIVE;
    block->used.requested = requested;
    th_lookup_insert(&pool->cache.live, &block->entry);
    th_book_alloc(pool, column, requested, block->size, is_own);
}

TH_INLINE void th_block_unlist(th_pool *pool, th_entry **slot) {
    th_lookup_remove(&pool->cache.live, slot);
}

#endif
