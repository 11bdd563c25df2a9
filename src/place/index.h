/* Free blocks in order of size, then their region's rank, then address.
 *
 * Two bitmaps lead to one of 64 bins per power of two. A bin seldom holds more than one block; when
 * it does, they form a treap, so the fit is exact and does not depend on the order of frees. */
#ifndef TH_PLACE_INDEX_H
#define TH_PLACE_INDEX_H

#include "place/block.h"

enum { TH_BIN_BITS = 6, TH_BINS_PER_LEVEL = 1 << TH_BIN_BITS, TH_LEVELS = 52 };

/* Zero is an empty index. Sizes run from 64 bytes to below 2^58. */
typedef struct th_index {
    uint64_t filled_levels;
    uint64_t filled_bins[TH_LEVELS];
    th_block *bins[TH_LEVELS * TH_BINS_PER_LEVEL];
} th_index;

void th_treap_insert(th_block **root, th_block *block);
void th_treap_remove(th_block *block);

/* Walks from the largest block down. Both give NULL at the end. */
th_block *th_index_largest(const th_index *index);
th_block *th_index_smaller(const th_index *index, const th_block *block);

/* The next block upwards, or NULL. */
th_block *th_index_larger(const th_index *index, const th_block *block);

TH_INLINE unsigned th_bin_of(uint64_t size) {
    const unsigned level = (63U ^ (unsigned)__builtin_clzll(size)) - TH_BIN_BITS;
    return (level << TH_BIN_BITS) + (unsigned)(size >> level) - TH_BINS_PER_LEVEL;
}

TH_INLINE bool th_is_leaf(const th_block *block) {
    return (th_address_of(block->free.left) | th_address_of(block->free.right)) == 0;
}

TH_INLINE void th_index_insert_at(th_index *index, th_block *block, unsigned bin) {
    th_block **root = &index->bins[bin];
    block->bin = (uint16_t)bin;
    if (*root != NULL) {
        th_treap_insert(root, block);
        return;
    }
    *root = block;
    block->slot = root;
    block->free.left = block->free.right = NULL;
    index->filled_bins[bin / TH_BINS_PER_LEVEL] |= UINT64_C(1) << (bin % TH_BINS_PER_LEVEL);
    index->filled_levels |= UINT64_C(1) << (bin / TH_BINS_PER_LEVEL);
}

TH_INLINE void th_index_insert(th_index *index, th_block *block) {
    th_index_insert_at(index, block, th_bin_of(block->size));
}

TH_INLINE void th_index_remove(th_index *index, th_block *block) {
    if (!th_is_leaf(block)) {
        th_treap_remove(block);
        return;
    }
    *block->slot = NULL;
    const unsigned bin = block->bin;
    const unsigned level = bin / TH_BINS_PER_LEVEL;
    if (index->bins[bin] == NULL) {
        index->filled_bins[level] ^= UINT64_C(1) << (bin % TH_BINS_PER_LEVEL);
        index->filled_levels ^= (uint64_t)(index->filled_bins[level] == 0) << level;
    }
}

/* Files a block again after its size changed. */
TH_INLINE void th_index_update(th_index *index, th_block *block) {
    const unsigned bin = th_bin_of(block->size);
    if (index->bins[bin] != block || !th_is_leaf(block)) {
        th_index_remove(index, block);
        th_index_insert_at(index, block, bin);
    }
}

/* The smallest block of any higher bin, or NULL. */
TH_INLINE th_block *th_index_first_above(const th_index *index, unsigned bin) {
    unsigned level = bin / TH_BINS_PER_LEVEL;
    uint64_t bins = index->filled_bins[level] & (~UINT64_C(1) << (bin % TH_BINS_PER_LEVEL));
    if (bins == 0) {
        const uint64_t levels = index->filled_levels & (~UINT64_C(1) << level);
        if (levels == 0)
            return NULL;
        level = (unsigned)__builtin_ctzll(levels);
        bins = index->filled_bins[level];
    }
    th_block *best = index->bins[level * TH_BINS_PER_LEVEL + (unsigned)__builtin_ctzll(bins)];
    while (best->free.left != NULL)
        best = best->free.left;
    return best;
}

/* The smallest block of at least `size` bytes, the first of equals, or NULL. */
TH_INLINE th_block *th_index_fit(const th_index *index, uint64_t size) {
    const unsigned bin = th_bin_of(size);
    th_block *best = NULL;
    for (th_block *node = index->bins[bin]; node != NULL;) {
        const bool fits = node->size >= size;
        best = fits ? node : best;
        node = fits ? node->free.left : node->free.right;
    }
    return best != NULL ? best : th_index_first_above(index, bin);
}

/* Visits the blocks of at least `least` bytes. The body must leave the index as it is. */
/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define TH_INDEX_EACH(block, index, least)                                                         \
    for (th_block *block = th_index_largest(index); block != NULL && block->size >= (least);       \
         block = th_index_smaller(index, block))
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
