#include "analysis/replay/private_memory.h"

uint16_t th_follow_private_memory(th_ranges *memory, const th_walk *walk) {
    const th_trace_block *block = &walk->block;
    th_event_kind kind = walk->event.kind;
    bool takes = th_event_allocates(kind) || kind == TH_EVENT_SEGMENT || kind == TH_EVENT_MAP;
    if ((!takes && kind != TH_EVENT_UNMAP) || (!memory->count && !block->private_pool))
        return 0;
    th_range range = {block->address, block->size + block->rounding, block->stream,
                      kind == TH_EVENT_MAP, takes ? block->private_pool : 0};
    const th_range *former = th_ranges_find(memory, range.address);
    uint16_t owner = former ? former->private_pool : 0;
    if (!range.private_pool)
        th_ranges_remove(memory, range.address, range.size);
    else if (owner != range.private_pool ||
             range.size > former->size - (range.address - former->address))
        th_ranges_add(memory, range);
    return owner != range.private_pool ? owner : 0;
}

uint64_t th_idle_private_bytes(const th_ranges *memory, const th_walk *walk, uint16_t except) {
    uint64_t idle = 0;
    for (size_t i = 0; i < memory->count; i++)
        if (memory->items[i].private_pool != except)
            idle += memory->items[i].size;
    for (size_t i = 0; i < walk->held.count; i++) {
        const th_trace_block *block = &walk->held.items[i].block;
        if (walk->held.items[i].state != TH_BLOCK_FREE && block->private_pool &&
            block->private_pool != except)
            idle = th_less(idle, block->size + block->rounding);
    }
    return idle;
}
