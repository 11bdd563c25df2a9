/* Splitting and merging. Whoever splits has made sure of a spare record for each cut. */
#ifndef TH_PLACE_CARVE_H
#define TH_PLACE_CARVE_H

#include "base/records.h"
#include "place/index.h"

TH_INLINE void th_ring_insert_before(th_block *block, th_block *added) {
    added->before = block->before;
    added->after = block;
    added->before->after = added;
    block->before = added;
}

TH_INLINE void th_ring_drop(th_records *records, th_block *block) {
    block->before->after = block->after;
    block->after->before = block->before;
    th_records_give(records, block);
}

/* Takes the first `size` bytes of a free block. The caller sets the state of the result. */
TH_INLINE th_block *th_carve(th_index *index, th_records *records, th_block *block, uint64_t size) {
    if (block->size == size) {
        th_index_remove(index, block);
        return block;
    }
    th_block *front = th_records_take(records);
    front->address = block->address;
    front->size = size;
    front->region = block->region;
    th_ring_insert_before(block, front);
    block->address += size;
    block->size -= size;
    block->free.ready -= th_min(size, block->free.ready);
    th_index_update(index, block);
    return front;
}

TH_INLINE uint64_t th_joined_ready(uint64_t first_size, uint64_t first_ready, uint64_t next_ready) {
    return first_ready + (first_ready == first_size ? next_ready : 0);
}

/* Frees a block whose first `ready` bytes are ready, and returns the free block that now holds it.
 * The caller stamps that one. */
TH_INLINE th_block *th_merge(th_index *index, th_records *records, th_block *block,
                             uint64_t ready) {
    th_block *before = block->before;
    th_block *after = block->after;
    uint64_t address = block->address;
    uint64_t size = block->size;
    th_block *kept = block;
    if (after->state == TH_BLOCK_FREE) {
        ready = th_joined_ready(size, ready, after->free.ready);
        size += after->size;
        kept = after;
    }
    if (before->state == TH_BLOCK_FREE) {
        ready = th_joined_ready(before->size, before->free.ready, ready);
        size += before->size;
        address = before->address;
        if (kept == block) {
            kept = before;
        } else {
            th_index_remove(index, before);
            th_ring_drop(records, before);
        }
    }
    kept->free.ready = ready;
    if (kept == block) {
        block->state = TH_BLOCK_FREE;
        th_index_insert(index, block);
    } else {
        th_ring_drop(records, block);
        kept->address = address;
        kept->size = size;
        th_index_update(index, kept);
    }
    return kept;
}

/* Starts a ring of one free block. The caller gives `edge` its region. */
th_block *th_ring_open(th_index *index, th_records *records, th_block *edge, th_span span);
/* Claims any range of a free block. It may cut twice. */
th_block *th_carve_span(th_index *index, th_records *records, th_block *block, th_span span);
/* Cuts a block that is not free after `size` bytes, and returns the rest, claimed. */
th_block *th_cut(th_records *records, th_block *block, uint64_t size);
/* As th_merge, for a block whose last use is `freed_at`, which need not be the latest stamp. */
th_block *th_merge_stamped(th_index *index, th_records *records, th_block *block, uint64_t ready,
                           uint64_t freed_at);
/* The best free block that holds `size` bytes at a multiple of `alignment`, or NULL. */
th_block *th_fit_aligned(const th_index *index, uint64_t size, uint64_t alignment, uint64_t unit);

#endif
