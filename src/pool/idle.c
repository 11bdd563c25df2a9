#include "pool/idle.h"

#include "pool/extents.h"
#include "pool/fences.h"
#include "pool/pending.h"
#include "pool/private_pools.h"
#include "pool/regions.h"
#include "pool/sharing.h"
#include "pool/streams.h"
#include "pool/workspace.h"

#include <stdlib.h>

static tally_status add_idle(th_pool *pool, th_block *block, th_mapping *mapping, th_span span) {
    const uint64_t freed_at =
        mapping != NULL && mapping->is_watched ? mapping->used_at : block->free.freed_at;
    TH_TRY(TH_ARRAY_RESERVE(&pool->idle, pool->idle.count + 1));
    pool->idle.items[pool->idle.count++] = (th_idle){block, mapping, span, freed_at};
    return TALLY_OK;
}

static tally_status collect_in(th_pool *pool, th_block *block) {
    const th_span whole = th_block_span(block);
    if (block->region->arena->lane->private_pool != pool->trimmed) {
        return TALLY_OK;
    }
    if (block->region->is_segment) {
        return th_block_fills_region(block) && block->region->pins == 0
                   ? add_idle(pool, block, NULL, whole)
                   : TALLY_OK;
    }
    TH_SPANS_EACH(th_mapping, mapping, &block->region->mappings, whole) {
        if (th_span_covers(whole, mapping->span) && mapping->extent->holder == mapping &&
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

tally_status th_idle_collect(th_pool *pool, th_idle_order order) {
    pool->idle.count = 0;
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
            TH_INDEX_EACH(block, &lane->arenas[size_class].index, pool->driver->page) {
                TH_TRY(collect_in(pool, block));
            }
        }
    }
    if (pool->idle.count > 1) {
        qsort(pool->idle.items, pool->idle.count, sizeof(th_idle),
              order == TH_OLDEST_FIRST ? oldest_first : highest_first);
    }
    return TALLY_OK;
}

tally_status th_idle_unmap(th_pool *pool, const th_idle *idle) {
    /* The work at the other addresses came before the holder's. */
    TH_LIST_EACH(th_mapping, alias, &idle->mapping->extent->mappings) {
        if (alias != idle->mapping) {
            TH_TRY(th_mapping_remove(pool, alias));
        }
    }
    th_idle_mark_unready(idle);
    return th_mapping_remove(pool, idle->mapping);
}

static tally_status release(th_pool *pool, const th_idle *idle) {
    if (idle->mapping == NULL) {
        return th_region_close(pool, idle->block->region);
    }
    th_extent *extent = idle->mapping->extent;
    TH_TRY(th_idle_unmap(pool, idle));
    return th_extent_release(pool, extent);
}

static tally_status release_collected(th_pool *pool, uint64_t target, th_patience patience) {
    const th_stream *busy = NULL;
    for (size_t i = 0; i < pool->idle.count && th_current(pool, TH_COMMITTED) > target; i++) {
        const th_idle *idle = &pool->idle.items[i];
        th_stream *stream = th_region_stream(idle->block->region);
        if (stream == busy) {
            continue;
        }
        TH_TRY(th_stream_reach(pool, stream, idle->freed_at, patience));
        if (stream->done >= idle->freed_at) {
            TH_TRY(release(pool, idle));
        } else {
            busy = stream;
        }
    }
    return TALLY_OK;
}

static tally_status release_down_to(th_pool *pool, uint64_t target, th_patience patience) {
    TH_TRY(th_idle_collect(pool, TH_OLDEST_FIRST));
    return release_collected(pool, target, patience);
}

tally_status th_idle_release(th_pool *pool, uint64_t wanted, th_patience patience) {
    if (th_is_capturing(pool)) {
        return TALLY_OK;
    }
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    const uint64_t target = committed - th_min(wanted, committed);
    TH_LIST_EACH(th_extent, extent, &pool->loose_extents) {
        if (th_current(pool, TH_COMMITTED) > target) {
            TH_TRY(th_extent_release(pool, extent));
        }
    }
    TH_TRY(release_down_to(pool, target, TH_SKIP_BUSY));
    return patience == TH_WAIT && th_current(pool, TH_COMMITTED) > target
               ? release_down_to(pool, target, TH_WAIT)
               : TALLY_OK;
}

tally_status th_idle_release_inherited(th_pool *pool) {
    TH_TRY(th_idle_collect(pool, TH_OLDEST_FIRST));
    for (size_t i = 0; i < pool->idle.count; i++) {
        if (th_region_stream(pool->idle.items[i].block->region)->state == TH_STREAM_INHERITED) {
            TH_TRY(release(pool, &pool->idle.items[i]));
        }
    }
    return TALLY_OK;
}

tally_status th_idle_restore_cache_limit(th_pool *pool) {
    const uint64_t cached = th_current(pool, TH_CACHED);
    return cached > pool->options.cache_limit
               ? th_idle_release(pool, cached - pool->options.cache_limit, TH_SKIP_BUSY)
               : TALLY_OK;
}

tally_status th_idle_apply_cache_limit(th_pool *pool, th_block *freed) {
    const uint64_t pending = th_current(pool, TH_PENDING);
    if (pending > 0 && th_current(pool, TH_CACHED) + pending > pool->options.cache_limit) {
        /* Blocks that return may swallow `freed`, even if a later stream then fails. */
        (void)th_pending_collect(pool, TH_SKIP_BUSY);
        freed = th_current(pool, TH_PENDING) < pending ? NULL : freed;
    }
    const uint64_t cached = th_current(pool, TH_CACHED);
    if (cached <= pool->options.cache_limit) {
        return TALLY_OK;
    }
    /* A cache of pieces can stay over its limit, and must not cost each free a search. */
    if (freed != NULL) {
        pool->idle.count = 0;
        TH_TRY(freed->state == TH_BLOCK_FREE ? collect_in(pool, freed) : TALLY_OK);
        if (pool->idle.count == 0) {
            return TALLY_OK;
        }
    }
    return th_idle_release(pool, cached - pool->options.cache_limit, th_allowed_patience(pool));
}

static tally_status trim_addresses(th_pool *pool, th_region *region, th_patience patience) {
    TH_TRY(th_sharing_drop_spare_addresses(pool, region, patience));
    const th_block *first = region->edge.after;
    const bool is_empty = !region->is_segment && region->mappings.count == 0 &&
                          first->state == TH_BLOCK_FREE && th_block_fills_region(first);
    return is_empty ? th_region_close(pool, region) : TALLY_OK;
}

static bool is_left_over(const th_lane *lane) {
    return lane->private_pool == NULL && lane->stream->own_lane != lane;
}

tally_status th_trim_released_pools(th_pool *pool, th_patience patience) {
    TH_TRY(th_private_pools_collect(pool, patience));
    bool found = false;
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (is_left_over(lane)) {
            th_workspace_drop(pool, lane);
            found = true;
        }
    }
    if (!found || th_is_capturing(pool)) {
        return TALLY_OK;
    }
    TH_TRY(th_pending_collect(pool, TH_SKIP_BUSY));
    TH_TRY(th_idle_collect(pool, TH_OLDEST_FIRST));
    size_t kept = 0;
    for (size_t i = 0; i < pool->idle.count; i++) {
        if (is_left_over(pool->idle.items[i].block->region->arena->lane)) {
            pool->idle.items[kept++] = pool->idle.items[i];
        }
    }
    pool->idle.count = kept;
    TH_TRY(release_collected(pool, 0, patience));
    TH_LIST_EACH(th_region, region, &pool->regions) {
        TH_TRY(is_left_over(region->arena->lane) ? trim_addresses(pool, region, patience)
                                                 : TALLY_OK);
    }
    return th_streams_prune(pool);
}

tally_status th_trim(th_pool *pool, th_patience patience) {
    if (th_is_capturing(pool)) {
        return TALLY_OK;
    }
    TH_TRY(th_private_pools_collect(pool, patience));
    th_workspaces_drop(pool);
    TH_TRY(th_pending_collect(pool, patience));
    TH_TRY(th_idle_release(pool, UINT64_MAX, patience));
    TH_LIST_EACH(th_region, region, &pool->regions) {
        TH_TRY(trim_addresses(pool, region, patience));
    }
    pool->was_short = false;
    return th_streams_prune(pool);
}
