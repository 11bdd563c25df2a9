#include "place/index.h"

/* A treap needs random priorities. A record's host address is unrelated to its key, so it
 * serves. */
static uint64_t priority(const th_block *block) {
    return th_scatter(th_address_of(block));
}

static uint64_t rank(const th_block *block) {
    return ((const th_ranked *)block->region)->rank;
}

static bool precedes(const th_block *a, const th_block *b) {
    if (a->size != b->size)
        return a->size < b->size;
    return a->region != b->region && rank(a) != rank(b) ? rank(a) < rank(b)
                                                        : a->address < b->address;
}

static void attach(th_block **slot, th_block *block) {
    *slot = block;
    block->slot = slot;
}

void th_treap_insert(th_block **root, th_block *block) {
    th_block **slot = root;
    while (*slot != NULL && priority(*slot) > priority(block))
        slot = precedes(block, *slot) ? &(*slot)->free.left : &(*slot)->free.right;
    th_block *rest = *slot;
    attach(slot, block);
    th_block **lower = &block->free.left;
    th_block **higher = &block->free.right;
    while (rest != NULL) {
        if (precedes(rest, block)) {
            attach(lower, rest);
            lower = &rest->free.right;
            rest = *lower;
        } else {
            attach(higher, rest);
            higher = &rest->free.left;
            rest = *higher;
        }
    }
    *lower = *higher = NULL;
}

void th_treap_remove(th_block *block) {
    th_block **slot = block->slot;
    th_block *lower = block->free.left;
    th_block *higher = block->free.right;
    while (lower != NULL && higher != NULL) {
        if (priority(lower) > priority(higher)) {
            attach(slot, lower);
            slot = &lower->free.right;
            lower = *slot;
        } else {
            attach(slot, higher);
            slot = &higher->free.left;
            higher = *slot;
        }
    }
    th_block *rest = lower != NULL ? lower : higher;
    *slot = rest;
    if (rest != NULL)
        rest->slot = slot;
}

static unsigned highest_bit(uint64_t bits) {
    return 63U - (unsigned)__builtin_clzll(bits);
}

static uint64_t bits_below(uint64_t bits, unsigned position) {
    return bits & ((UINT64_C(1) << position) - 1);
}

static th_block *largest_in(const th_index *index, unsigned level, uint64_t bins) {
    th_block *block = index->bins[level * TH_BINS_PER_LEVEL + highest_bit(bins)];
    while (block->free.right != NULL)
        block = block->free.right;
    return block;
}

static th_block *largest_of_levels(const th_index *index, uint64_t levels) {
    if (levels == 0)
        return NULL;
    const unsigned level = highest_bit(levels);
    return largest_in(index, level, index->filled_bins[level]);
}

th_block *th_index_largest(const th_index *index) {
    return largest_of_levels(index, index->filled_levels);
}

th_block *th_index_smaller(const th_index *index, const th_block *block) {
    th_block *best = NULL;
    for (th_block *node = index->bins[block->bin]; node != NULL;) {
        const bool is_smaller = precedes(node, block);
        best = is_smaller ? node : best;
        node = is_smaller ? node->free.right : node->free.left;
    }
    if (best != NULL)
        return best;
    const unsigned level = block->bin / TH_BINS_PER_LEVEL;
    const uint64_t bins = bits_below(index->filled_bins[level], block->bin % TH_BINS_PER_LEVEL);
    return bins != 0 ? largest_in(index, level, bins)
                     : largest_of_levels(index, bits_below(index->filled_levels, level));
}

th_block *th_index_larger(const th_index *index, const th_block *block) {
    th_block *best = NULL;
    for (th_block *node = index->bins[block->bin]; node != NULL;) {
        const bool is_larger = precedes(block, node);
        best = is_larger ? node : best;
        node = is_larger ? node->free.left : node->free.right;
    }
    return best != NULL ? best : th_index_first_above(index, block->bin);
}
