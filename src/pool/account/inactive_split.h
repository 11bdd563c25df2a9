/* PyTorch's inactive_split: the free pieces of segments that are partly in use. */
#ifndef TH_POOL_ACCOUNT_INACTIVE_SPLIT_H
#define TH_POOL_ACCOUNT_INACTIVE_SPLIT_H

#include "pool/core/state.h"

/* Counts how the free pieces of a segment change as a block is freed, or has just been cut out.
 * Every call on a pool of segments comes here, so each case touches only the figure that it
 * moves. */
TH_INLINE void th_count_inactive_split(th_pool *pool, const th_block *block, bool is_freed) {
    const th_region *region = block->region;
    if (!region->is_segment)
        return;
    th_books *pieces = &pool->account.view_counters.torch.inactive_split;
    th_column *column = &pieces->classes[region->arena->size_class];
    uint64_t neighbours = 0;
    uint64_t beside = 0;
    if (block->before->state == TH_BLOCK_FREE) {
        neighbours++;
        beside += block->before->size;
    }
    if (block->after->state == TH_BLOCK_FREE) {
        neighbours++;
        beside += block->after->size;
    }
    if (beside + block->size == region->span.size) {
        /* A segment that is all free is not a piece. */
        th_books_move(pieces, column, TH_BLOCKS, neighbours, !is_freed);
        th_books_move(pieces, column, TH_CACHED, beside, !is_freed);
        return;
    }
    th_books_move(pieces, column, TH_CACHED, block->size, is_freed);
    if (neighbours != 1)
        th_books_move(pieces, column, TH_BLOCKS, 1, (neighbours == 0) == is_freed);
}

#endif
