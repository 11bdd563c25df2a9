#include "pool/memory/idle.h"

#include "pool/memory/extents.h"

#include <stdlib.h>

static tally_status add_idle(th_pool *pool, th_block *block, th_mapping *mapping, th_span span) {
    const uint64_t freed_at =
        mapping != NULL && mapping->counts_users ? mapping->used_at : block->free.freed_at;
    TH_TRY(TH_ARRAY_RESERVE(&pool->memory.idle, pool->memory.idle.count + 1));
    pool->memory.idle.items[pool->memory.idle.count++] = (th_idle){block, mapping, span, freed_at};
    return TALLY_OK;
}

static tally_status collect_in(th_pool *pool, th_block *block) {
    const th_span whole = th_block_span(block);

    if (block->region->is_segment) {
        return th_block_fills_region(block) && block->region->pins == 0
                   ? add_idle(pool, block, NULL, whole)
                   : TALLY_OK;
    }
    TH_SPANS_EACH(th_mapping, mapping, &block->region->mappings, whole) {
        if (th_span_covers(whole, mapping->span) && mapping->extent->active_mapping == mapping &&
            mapping->pins == 0) {
            TH_TRY(add_idle(pool, block, mapping, mapping->span));
        }
    }
    return TALLY_OK;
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

tally_status th_idle_collect(th_pool *pool, const th_private_pool *only, th_idle_order order) {
    pool->memory.idle.count = 0;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (lane->private_pool != only) {
            continue;
        }
        for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
            TH_INDEX_EACH(block, &lane->arenas[size_class].index, pool->driver->page) {
                TH_TRY(collect_in(pool, block));
            }
        }
    }
    if (pool->memory.idle.count > 1) {
        qsort(pool->memory.idle.items, pool->memory.idle.count, sizeof(th_idle),
              order == TH_OLDEST_FIRST ? oldest_first : highest_first);
    }
    return TALLY_OK;
}

tally_status th_idle_unmap(th_pool *pool, const th_idle *idle) {
    /* The work at the other addresses came before the active mapping's. */
    TH_LIST_EACH(th_mapping, alias, &idle->mapping->extent->mappings) {
        if (alias != idle->mapping) {
            TH_TRY(th_mapping_remove(pool, alias));
        }
    }
    th_idle_mark_unready(idle);
    return th_mapping_remove(pool, idle->mapping);
}

tally_status th_idle_collect_in(th_pool *pool, th_block *block) {
    pool->memory.idle.count = 0;
    return block->state == TH_BLOCK_FREE && block->region->arena->lane->private_pool == NULL
               ? collect_in(pool, block)
               : TALLY_OK;
}

void th_idle_keep(th_pool *pool, bool (*is_wanted)(const th_lane *lane)) {
    size_t kept = 0;
    for (size_t i = 0; i < pool->memory.idle.count; i++) {
        if (is_wanted(pool->memory.idle.items[i].block->region->arena->lane)) {
            pool->memory.idle.items[kept++] = pool->memory.idle.items[i];
        }
    }
    pool->memory.idle.count = kept;
}
