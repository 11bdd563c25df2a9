#include "place/carve.h"

th_block *th_ring_open(th_index *index, th_records *records, th_block *edge, th_span span) {
    edge->state = TH_BLOCK_EDGE;
    edge->before = edge->after = edge;
    th_block *block = th_records_take(records);
    *block = (th_block){.size = span.size, .region = edge->region, .state = TH_BLOCK_FREE};
    block->address = span.address;
    th_ring_insert_before(edge, block);
    th_index_insert(index, block);
    return block;
}

th_block *th_carve_span(th_index *index, th_records *records, th_block *block, th_span span) {
    const uint64_t skipped = span.address - block->address;
    if (skipped > 0) {
        const uint64_t ready = th_min(skipped, block->free.ready);
        th_block *front = th_carve(index, records, block, skipped);
        front->state = TH_BLOCK_FREE;
        front->free.ready = ready;
        front->free.freed_at = block->free.freed_at;
        th_index_insert(index, front);
    }
    th_block *claimed = th_carve(index, records, block, span.size);
    claimed->state = TH_BLOCK_CLAIMED;
    claimed->flags = 0;
    return claimed;
}

th_block *th_cut(th_records *records, th_block *block, uint64_t size) {
    th_block *rest = th_records_take(records);
    *rest =
        (th_block){.size = block->size - size, .region = block->region, .state = TH_BLOCK_CLAIMED};
    rest->address = block->address + size;
    th_ring_insert_before(block->after, rest);
    block->size = size;
    return rest;
}

static uint64_t stamp_if_free(const th_block *block) {
    return block->state == TH_BLOCK_FREE ? block->free.freed_at : 0;
}

th_block *th_merge_stamped(th_index *index, th_records *records, th_block *block, uint64_t ready,
                           uint64_t freed_at) {
    const uint64_t around = th_max(stamp_if_free(block->before), stamp_if_free(block->after));
    th_block *merged = th_merge(index, records, block, ready);
    merged->free.freed_at = th_max(freed_at, around);
    return merged;
}

th_block *th_fit_aligned(const th_index *index, uint64_t size, uint64_t alignment, uint64_t unit) {
    th_block *block = th_index_fit(index, size);
    if (block == NULL ||
        th_round_up(block->address, alignment) - block->address <= block->size - size)
        return block;
    return th_index_fit(index, size + alignment - unit);
}
