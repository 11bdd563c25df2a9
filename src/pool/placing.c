/* Choosing the address of a request that the warm path could not serve. */
#include "pool/extents.h"
#include "pool/pending.h"
#include "pool/regions.h"
#include "pool/request.h"
#include "pool/streams.h"

static th_block *best_fit(const th_pool *pool, const th_request *request) {
    return th_fit_aligned(&request->arena->index, request->size, request->alignment,
                          pool->alignment);
}

static th_span range_from(uint64_t address, const th_request *request) {
    return (th_span){th_round_up(address, request->alignment), request->size};
}

static bool is_ready(const th_block *block, th_span range) {
    return th_span_end(&range) - block->address <= block->free.ready ||
           th_ready_bytes(block->region, range) == range.size;
}

/* New mappings may reach into the neighbour, and its count may have stopped at an earlier gap. */
static void refresh_ready(th_block *block) {
    if (block->state == TH_BLOCK_FREE && block->free.ready == 0) {
        block->free.ready = th_ready_bytes(block->region, th_block_span(block));
    }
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
        th_merge_stamped(index, &pool->blocks, taken, th_ready_bytes(region, range), freed_at);
        return status;
    }
    refresh_ready(taken->after);
    *claimed = taken;
    return TALLY_OK;
}

tally_status th_request_place(th_pool *pool, th_request *request, th_block **claimed) {
    th_block *block = best_fit(pool, request);
    if (th_current(pool, TH_PENDING) > 0 &&
        (block == NULL || !is_ready(block, range_from(block->address, request)))) {
        TH_TRY(th_pending_collect(pool, TH_SKIP_BUSY));
        block = best_fit(pool, request);
    }
    if (block == NULL) {
        if (pool->holds_inherited_cache) {
            TH_TRY(th_idle_release_inherited(pool));
            pool->holds_inherited_cache = false;
        }
        const uint64_t least = request->size + request->alignment - pool->alignment;
        TH_TRY(th_uses_virtual_memory(pool) ? th_region_reserve(pool, request->arena, least)
                                            : th_add_segment(pool, request, least));
        block = best_fit(pool, request);
    }
    return th_request_claim(pool, request, block, range_from(block->address, request), claimed);
}

typedef struct offer {
    th_block *block;
    th_span range;
    uint64_t cost;
} offer;

/* The request's own stream first, since that needs no wait; then the tightest fit. */
static void consider(const th_arena *arena, const th_request *request, offer *best) {
    const uint64_t surcharge = arena->lane == request->arena->lane ? 0 : 4 * TH_MAX_SIZE;
    TH_INDEX_EACH(block, &arena->index, request->size) {
        const th_span backed = th_longest_backed(block);
        const th_span range = range_from(backed.address, request);
        if (th_span_covers(backed, range) && backed.size + surcharge <= best->cost) {
            *best = (offer){block, range, backed.size + surcharge};
        }
    }
}

tally_status th_request_borrow(th_pool *pool, const th_request *request, th_block **claimed) {
    offer best = {.cost = UINT64_MAX};
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        consider(&lane->arenas[TH_SMALL], request, &best);
        consider(&lane->arenas[TH_LARGE], request, &best);
    }
    if (best.block == NULL) {
        return TALLY_ERROR_OUT_OF_MEMORY;
    }
    th_region *region = best.block->region;
    th_stream *stream = request->arena->lane->stream;
    TH_TRY(th_use_reserve(pool));
    TH_TRY(th_stream_follow(pool, stream, th_region_stream(region), best.block->free.freed_at));
    *claimed = th_carve_span(&region->arena->index, &pool->blocks, best.block, best.range);
    (*claimed)->duties |= TH_DUTY_BORROWED;
    th_books_transfer(&pool->books, region->arena->column, request->arena->column, request->size);
    th_use_add(pool, *claimed, stream);
    return TALLY_OK;
}
