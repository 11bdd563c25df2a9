/* With room, a spare that another stream's work has once held up is passed over for good, and its
 * extent stays where it is. Otherwise addresses would depend on timing, however warm the pool. */
#include "pool/memory/windows.h"

#include "pool/core/mapping_table.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"

static tally_status is_available(const th_handover *handover, th_mapping *mapping, bool *answer) {
    const th_mapping *active = mapping->extent->active_mapping;
    *answer =
        !mapping->is_leaving && (active == mapping || (active->users == 0 && active->pins == 0));
    if (!*answer || active == mapping)
        return TALLY_OK;
    if (mapping->was_held_up && !handover->may_follow) {
        *answer = false;
        return TALLY_OK;
    }
    TH_TRY(th_handover_allows(handover, active->region->arena, active->used_at, answer));
    mapping->was_held_up = !*answer;
    mapping->extent->is_contested |= !*answer;
    return TALLY_OK;
}

/* Where the last obstacle in a window ends, or 0 if there is none. Looking from the far end lets a
 * search skip most mappings. */
static tally_status find_obstacle(const th_handover *handover, const th_region *region,
                                  th_span window, uint64_t *obstacle_end) {
    const uint64_t search = th_next_search(handover->pool);
    *obstacle_end = 0;
    for (th_mapping *mapping = th_mapping_before(&region->mappings, th_span_end(&window));
         mapping != NULL && th_span_end(&mapping->span) > window.address;
         mapping = mapping->before) {
        if (!mapping->counts_users && !mapping->is_leaving)
            continue;
        bool is_open = mapping->extent->seen_in != search;
        mapping->extent->seen_in = search;
        TH_TRY(is_open ? is_available(handover, mapping, &is_open) : TALLY_OK);
        if (!is_open) {
            *obstacle_end = th_span_end(&mapping->span);
            break;
        }
    }
    return TALLY_OK;
}

/* Slides the window up past each obstacle. Its size becomes 0 if it passes `last_start`. */
static tally_status slide(const th_handover *handover, const th_region *region, uint64_t last_start,
                          uint64_t alignment, th_span *window) {
    while (window->address <= last_start) {
        uint64_t obstacle_end = 0;
        TH_TRY(find_obstacle(handover, region, *window, &obstacle_end));
        if (obstacle_end == 0)
            return TALLY_OK;
        region->arena->looks++;
        window->address = th_round_up(obstacle_end, alignment);
    }
    window->size = 0;
    return TALLY_OK;
}

th_block *th_next_to_try(const th_block *block, unsigned tried) {
    enum { TRIES_IN_A_ROW = 32 };
    const th_index *index = &block->region->arena->index;
    return tried % TRIES_IN_A_ROW != 0 ? th_index_larger(index, block)
                                       : th_index_fit(index, 2 * block->size);
}

tally_status th_find_window(const th_handover *handover, const th_block *block, uint64_t size,
                            uint64_t alignment, th_span *window) {
    *window = (th_span){th_round_up(block->address, alignment), size};
    return th_span_end(window) - block->address <= block->free.ready
               ? TALLY_OK
               : slide(handover, block->region, block->address + block->size - size, alignment,
                       window);
}

tally_status th_check_window(const th_handover *handover, const th_block *block, th_span range,
                             bool *is_open) {
    TH_TRY(slide(handover, block->region, range.address, 1, &range));
    *is_open = range.size > 0;
    return TALLY_OK;
}

tally_status th_activate_window(const th_handover *handover, const th_region *region,
                                th_span window) {
    TH_MAPPINGS_EACH(mapping, region, window) {
        if (th_is_spare(mapping)) {
            uint64_t stamp = 0;
            TH_TRY(th_alias_take_over(handover, mapping->extent->active_mapping, &stamp));
            th_alias_activate(handover->pool, mapping, stamp);
        }
    }
    return TALLY_OK;
}

typedef enum finding { OBSTRUCTED, USABLE, UNSURE } finding;

/* As find_obstacle, for a window that must be all mapped and open, with extents of this arena. */
static finding look_over(const th_region *region, uint64_t search, th_span window,
                         th_mapping **first, uint64_t *obstacle_end) {
    th_mapping *mapping = th_mapping_from(&region->mappings, th_span_end(&window) - 1);
    if (mapping == NULL || mapping->span.address >= th_span_end(&window))
        return UNSURE;
    for (;;) {
        th_extent *extent = mapping->extent;
        const th_mapping *active = extent->active_mapping;
        if (!mapping->is_accessible || mapping->is_leaving)
            return UNSURE;
        if (extent->seen_in == search ||
            (active != mapping && (active->users | active->pins) != 0)) {
            *obstacle_end = th_span_end(&mapping->span);
            return OBSTRUCTED;
        }
        if (mapping->was_held_up ||
            (active->region != region && active->region->arena != region->arena))
            return UNSURE;
        extent->seen_in = search;
        const uint64_t reached = mapping->span.address;
        if (reached <= window.address) {
            *first = mapping;
            return USABLE;
        }
        mapping = mapping->before;
        if (mapping == NULL || th_span_end(&mapping->span) < reached)
            return UNSURE;
    }
}

static th_block *claim_mapped(th_pool *pool, th_block *block, th_span window, th_mapping *first) {
    th_index *index = &block->region->arena->index;
    th_block *claimed = window.address == block->address
                            ? th_carve(index, &pool->blocks, block, window.size)
                            : th_carve_span(index, &pool->blocks, block, window);
    claimed->state = TH_BLOCK_CLAIMED;
    claimed->flags = 0;
    for (th_mapping *mapping = first;
         mapping != NULL && mapping->span.address < th_span_end(&window);
         mapping = mapping->after) {
        if (th_is_spare(mapping))
            th_alias_activate(pool, mapping, mapping->extent->active_mapping->used_at);
        th_alias_count(mapping, claimed);
    }
    th_block *next = claimed->after;
    if ((claimed->flags & TH_BLOCK_ON_ALIAS) == 0 && next->state == TH_BLOCK_FREE &&
        next->free.ready == 0)
        next->free.ready = th_ready_bytes(next->region, th_block_span(next));
    return claimed;
}

th_block *th_claim_mapped_window(th_pool *pool, th_block *block, uint64_t size) {
    if (pool->blocks.spares->next == NULL)
        return NULL; /* it may have to cut twice */
    for (unsigned tried = 1; block != NULL; block = th_next_to_try(block, tried++)) {
        for (th_span window = {block->address, size};
             th_span_end(&window) <= block->address + block->size;) {
            th_mapping *first = NULL;
            const finding found =
                look_over(block->region, th_next_search(pool), window, &first, &window.address);
            if (found != OBSTRUCTED)
                return found == USABLE ? claim_mapped(pool, block, window, first) : NULL;
            block->region->arena->looks++;
        }
    }
    return NULL;
}
