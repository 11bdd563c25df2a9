#include "pool/serve/fit.h"

#include "pool/account/books.h"
#include "pool/cache/pending.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/memory/regions.h"
#include "pool/order/fences.h"
#include "pool/reclaim/release.h"
#include "pool/serve/back.h"
#include "pool/serve/request.h"
#include "pool/serve/segments.h"

static th_block *best_fit(const th_pool *pool, const th_request *request) {
    return th_fit_aligned(&request->arena->index, request->size, request->alignment,
                          pool->alignment);
}

static th_span range_from(uint64_t address, const th_request *request) {
    return (th_span){th_round_up(address, request->alignment), request->size};
}

static bool is_ready(const th_block *block, th_span range) {
    return th_span_end(&range) - block->address <= block->free.ready;
}

/* New mappings may reach into the neighbour, and its count may have stopped at an earlier gap. */
static void refresh_ready(th_block *block) {
    if (block->state == TH_BLOCK_FREE && block->free.ready == 0) {
        block->free.ready = th_ready_bytes(block->region, th_block_span(block));
    }
}

/* A mapping that took over its extent may be stamped later than the block around it. */
static uint64_t last_use(const th_region *region, th_span range, uint64_t freed_at) {
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, range) {
        freed_at = th_max(freed_at, mapping->used_at);
    }
    return freed_at;
}

tally_status th_request_claim(th_pool *pool, th_request *request, th_block *block, th_span range,
                              th_block **claimed) {
    th_region *region = block->region;
    th_index *index = &region->arena->index;
    const uint64_t freed_at = block->free.freed_at;
    const bool needs_memory = !is_ready(block, range);
    th_block *taken = th_carve_span(index, &pool->blocks, block, range);
    const tally_status status = needs_memory ? th_back_block(pool, request, taken) : TALLY_OK;
    if (status != TALLY_OK) {
        th_merge_stamped(index, &pool->blocks, taken, th_ready_bytes(region, range),
                         last_use(region, range, freed_at));
        return status;
    }
    refresh_ready(taken->after);
    *claimed = taken;
    return TALLY_OK;
}

typedef struct offer {
    th_block *block;
    th_span range;
    uint64_t cost;
} offer;

/* Keeps the tightest fit among the parts of the arena's free blocks that `usable` picks. */
static void consider(const th_arena *arena, const th_request *request,
                     th_span (*usable)(const th_block *), uint64_t surcharge, offer *best) {
    TH_INDEX_EACH(block, &arena->index, request->size) {
        const th_span part = usable(block);
        const th_span range = range_from(part.address, request);
        if (th_span_covers(part, range) && part.size + surcharge <= best->cost) {
            *best = (offer){block, range, part.size + surcharge};
        }
    }
}

static uint64_t padded_size(const th_pool *pool, const th_request *request) {
    return request->size + request->alignment - pool->alignment;
}

static tally_status reserve(th_pool *pool, th_request *request) {
    const tally_status status = th_region_reserve(pool, request->arena, padded_size(pool, request));
    request->lacks_addresses = status == TALLY_ERROR_OUT_OF_MEMORY;
    return status;
}

/* For when an old mapping is in the way and may not be unmapped yet. */
static tally_status sidestep(th_pool *pool, th_request *request, th_block **claimed) {
    offer best = {.cost = UINT64_MAX};
    TH_TRY(th_records_reserve(&pool->blocks, sizeof(th_block), 2));
    while (consider(request->arena, request, th_longest_unobstructed, 0, &best),
           best.block == NULL) {
        TH_TRY(reserve(pool, request));
    }
    return th_request_claim(pool, request, best.block, best.range, claimed);
}

static tally_status add_region(th_pool *pool, th_request *request) {
    TH_TRY(th_idle_release_inherited(pool));
    return th_uses_virtual_memory(pool) ? reserve(pool, request)
                                        : th_add_segment(pool, request, padded_size(pool, request));
}

tally_status th_request_place(th_pool *pool, th_request *request, th_block **claimed) {
    th_block *block = best_fit(pool, request);
    if (th_current(pool, TH_PENDING) > 0 &&
        (block == NULL || !th_is_backed(block->region, range_from(block->address, request)))) {
        TH_TRY(th_pending_collect(pool, TH_SKIP_BUSY));
        block = best_fit(pool, request);
    }
    if (block == NULL) {
        TH_TRY(add_region(pool, request));
        block = best_fit(pool, request);
    }
    /* With memory short, the best address would cost some other address its extents. */
    if (pool->reclaim.under_pressure &&
        !th_is_backed(block->region, range_from(block->address, request))) {
        offer best = {.cost = UINT64_MAX};
        consider(request->arena, request, th_longest_backed, 0, &best);
        if (best.block != NULL) {
            return th_request_claim(pool, request, best.block, best.range, claimed);
        }
    }
    request->is_obstructed = false;
    const tally_status status =
        th_request_claim(pool, request, block, range_from(block->address, request), claimed);
    return request->is_obstructed ? sidestep(pool, request, claimed) : status;
}

/* The request's own stream comes first, since that needs no wait. */
#define OTHER_STREAM_SURCHARGE (4 * TH_MAX_SIZE)

static offer find_lender(const th_pool *pool, const th_request *request, bool spares_a_wait) {
    const th_lane *own = request->arena->lane;
    /* A small block would keep a large segment from going back to the driver. */
    const bool is_choosy = spares_a_wait && !th_uses_virtual_memory(pool);
    offer best = {.cost = is_choosy ? OTHER_STREAM_SURCHARGE + 2 * request->size : UINT64_MAX};
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        const bool is_own_stream = lane->stream == own->stream;
        if (spares_a_wait && is_own_stream) {
            continue;
        }
        const bool is_open =
            lane->private_pool == NULL || (lane->private_pool->lends && !spares_a_wait);
        if (lane == own || (is_open && own->private_pool == NULL)) {
            const uint64_t surcharge = is_own_stream ? 0 : OTHER_STREAM_SURCHARGE;
            consider(&lane->arenas[TH_SMALL], request, th_longest_backed, surcharge, &best);
            consider(&lane->arenas[TH_LARGE], request, th_longest_backed, surcharge, &best);
        }
    }
    return best;
}

tally_status th_request_borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                               th_block **claimed) {
    const th_lane *own = request->arena->lane;
    const offer best = find_lender(pool, request, spares_a_wait);
    if (best.block == NULL) {
        return TALLY_ERROR_OUT_OF_MEMORY;
    }
    th_region *region = best.block->region;
    const uint64_t used_at = last_use(region, best.range, best.block->free.freed_at);
    TH_TRY(th_use_reserve(pool));
    TH_TRY(th_stream_follow(pool, own->stream, th_region_stream(region), used_at));
    *claimed = th_carve_span(&region->arena->index, &pool->blocks, best.block, best.range);
    (*claimed)->flags |= TH_BLOCK_IN_OTHER_ARENA;
    th_alias_join(*claimed);
    th_book_transfer(pool, region->arena->column, request->arena->column, request->size);
    th_use_add(pool, *claimed, own->stream);
    (*claimed)->flags |=
        ((*claimed)->flags & TH_BLOCK_HAS_USES) != 0 ? TH_BLOCK_OWNER_STREAM_UNUSED : 0;
    return TALLY_OK;
}
