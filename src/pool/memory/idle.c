#include "pool/memory/idle.h"

#include "pool/core/mapping_table.h"

#include <stdlib.h>

static tally_status add_idle(th_pool *pool, th_block *block, th_mapping *mapping, th_span span) {
    const uint64_t freed_at =
        mapping != NULL && mapping->counts_users ? mapping->used_at : block->free.freed_at;
    TH_TRY(TH_ARRAY_RESERVE(&pool->memory.idle, pool->memory.idle.count + 1));
    pool->memory.idle.items[pool->memory.idle.count++] = (th_idle){block, mapping, span, freed_at};
    return TALLY_OK;
}

static bool is_idle_segment(const th_block *block) {
    return block->region->is_segment && th_block_fills_region(block) && block->region->pins == 0;
}

static bool is_idle_in(const th_block *block, const th_mapping *mapping) {
    return th_span_covers(th_block_span(block), mapping->span) && th_may_be_idle(mapping);
}

static tally_status collect_in(th_pool *pool, th_block *block) {
    TH_MAPPINGS_EACH(mapping, block->region, th_block_span(block)) {
        TH_TRY(is_idle_in(block, mapping) ? add_idle(pool, block, mapping, mapping->span)
                                          : TALLY_OK);
    }
    return is_idle_segment(block) ? add_idle(pool, block, NULL, th_block_span(block)) : TALLY_OK;
}

static int compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static uint64_t offset_of(const th_idle *idle) {
    return idle->span.address - idle->block->region->span.address;
}

static int highest_first(const void *first, const void *second) {
    const th_idle *a = first;
    const th_idle *b = second;
    const int by_offset = compare(offset_of(b), offset_of(a));
    return by_offset != 0 ? by_offset : compare(b->span.address, a->span.address);
}

static int oldest_first(const void *first, const void *second) {
    const int by_age =
        compare(((const th_idle *)first)->freed_at, ((const th_idle *)second)->freed_at);
    return by_age != 0 ? by_age : highest_first(first, second);
}

static int newest_first(const void *first, const void *second) {
    return oldest_first(second, first);
}

bool th_selects_lane(th_selection selection, const th_lane *lane) {
    if (lane->private_pool != NULL || selection.lanes == TH_PRIVATE_LANES)
        return lane->private_pool != NULL && lane->private_pool->id == selection.private_pool;
    return selection.lanes == TH_PUBLIC_LANES ||
           (selection.lanes == TH_LEFT_OVER_LANES
                ? lane->stream->own_lane != lane && !lane->is_closed
                : lane->stream->state == TH_STREAM_INHERITED);
}

const th_list *th_selected_group(const th_pool *pool, th_selection selection) {
    static const th_list none;
    if (selection.lanes != TH_PRIVATE_LANES)
        return &pool->cache.public_lanes;
    const th_entry *found = *th_lookup_slot(&pool->cache.private_pools, selection.private_pool);
    return found != NULL ? &((const th_private_pool *)found)->lanes : &none;
}

static tally_status collect_from(th_pool *pool, const th_arena *arena) {
    TH_INDEX_EACH(block, &arena->index, pool->driver->page)
        TH_TRY(collect_in(pool, block));
    return TALLY_OK;
}

static tally_status sort(th_pool *pool, th_idle_order order) {
    if (pool->memory.idle.count > 1) {
        qsort(pool->memory.idle.items, pool->memory.idle.count, sizeof(th_idle),
              order == TH_OLDEST_FIRST ? oldest_first : newest_first);
    }
    return TALLY_OK;
}

tally_status th_idle_collect(th_pool *pool, th_selection selection, th_idle_order order) {
    pool->memory.idle.count = 0;
    TH_LIST_EACH_BY(th_lane, in_group, lane, th_selected_group(pool, selection)) {
        for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++)
            if (!selection.omits[size_class] && th_selects_lane(selection, lane))
                TH_TRY(collect_from(pool, &lane->arenas[size_class]));
    }
    return sort(pool, order);
}

tally_status th_idle_collect_arena(th_pool *pool, const th_arena *arena, th_idle_order order) {
    pool->memory.idle.count = 0;
    TH_TRY(collect_from(pool, arena));
    return sort(pool, order);
}

bool th_has_idle_memory(const th_block *block) {
    if (block->state != TH_BLOCK_FREE || block->region->arena->lane->private_pool != NULL)
        return false;
    TH_MAPPINGS_EACH(mapping, block->region, th_block_span(block))
        if (is_idle_in(block, mapping))
            return true;
    return is_idle_segment(block);
}
