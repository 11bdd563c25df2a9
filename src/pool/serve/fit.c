#include "pool/serve/fit.h"

#include "pool/cache/pending.h"
#include "pool/core/mapping_table.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/memory/regions.h"
#include "pool/memory/windows.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/region_size.h"
#include "pool/reclaim/release.h"
#include "pool/serve/back.h"
#include "pool/serve/borrow.h"
#include "pool/serve/request.h"
#include "pool/serve/segments.h"
#include "pool/serve/stitch.h"

static tally_status claim_window(const th_handover *handover, th_request *request, th_block *block,
                                 th_span window, th_block **claimed) {
    th_pool *pool = handover->pool;
    th_region *region = block->region;
    th_index *index = &region->arena->index;
    TH_TRY(th_request_reserve_records(pool));
    if (th_span_end(&window) - block->address <= block->free.ready) {
        *claimed = th_carve_span(index, &pool->blocks, block, window);
        return TALLY_OK;
    }
    const uint64_t freed_at = block->free.freed_at;
    tally_status status = th_activate_window(handover, region, window);
    th_block *taken = th_carve_span(index, &pool->blocks, block, window);
    th_alias_join(taken);
    if (status == TALLY_OK && !th_is_backed(region, window)) {
        status = th_back_block(pool, request, taken);
        status = status == TALLY_OK ? th_request_reserve_records(pool) : status;
    }
    if (status != TALLY_OK) {
        (void)th_alias_leave(taken, freed_at);
        th_merge_stamped(index, &pool->blocks, taken, th_ready_bytes(region, window),
                         th_last_use(region, window, freed_at));
        return status;
    }
    /* New mappings may reach into the next block, which then has more ready bytes than it knows
     * of. */
    if (taken->after->state == TH_BLOCK_FREE && taken->after->free.ready == 0)
        taken->after->free.ready = th_ready_bytes(region, th_block_span(taken->after));
    *claimed = taken;
    return TALLY_OK;
}

tally_status th_request_claim(th_pool *pool, th_request *request, th_block *block, th_span range,
                              th_block **claimed) {
    const th_handover handover = th_request_handover(pool, request);
    bool is_open = false;
    TH_TRY(th_check_window(&handover, block, range, &is_open));
    return is_open ? claim_window(&handover, request, block, range, claimed) : TALLY_ERROR_IN_USE;
}

static tally_status try_blocks(const th_handover *handover, const th_request *request, bool skips,
                               th_block **block, th_span *window) {
    const th_index *index = &request->arena->index;
    *block = th_fit_aligned(index, request->size, request->alignment, handover->pool->alignment);
    for (unsigned tried = 1; *block != NULL; tried++) {
        TH_TRY(th_find_window(handover, *block, request->size, request->alignment, window));
        if (window->size > 0)
            break;
        *block = skips ? th_next_to_try(*block, tried) : th_index_larger(index, *block);
    }
    return TALLY_OK;
}

/* Finds the first window in the order of best fit. If the search that skips blocks finds none, all
 * are tried. Otherwise it could skip a new region too, and regions would be added for ever. */
static tally_status find_window(const th_handover *handover, const th_request *request,
                                th_block **block, th_span *window) {
    TH_TRY(try_blocks(handover, request, true, block, window));
    return *block == NULL ? try_blocks(handover, request, false, block, window) : TALLY_OK;
}

static bool needs_memory(const th_pool *pool, const th_block *block, th_span window) {
    return block == NULL || th_sum_gaps(pool, block->region, window).size > 0;
}

static uint64_t cost_of(const th_pool *pool, const th_request *request, const th_block *block,
                        th_span range) {
    uint64_t cost = th_sum_gaps(pool, block->region, range).size;
    if (request->placement == TH_LEAST_MEMORY)
        TH_MAPPINGS_EACH(mapping, block->region, range)
            cost += th_span_covers(th_block_span(block), mapping->span) ? mapping->span.size : 0;
    return cost;
}

/* Once all idle memory is gone, a free block has memory only at its ends, beside its neighbours. */
static tally_status find_cheapest_window(const th_handover *handover, const th_request *request,
                                         th_block **best, th_span *window) {
    uint64_t least = *best != NULL ? cost_of(handover->pool, request, *best, *window) : UINT64_MAX;
    TH_INDEX_EACH(block, &request->arena->index, request->size) {
        const th_span whole = th_block_span(block);
        const uint64_t starts[] = {
            th_round_up(whole.address, request->alignment),
            th_round_down(th_span_end(&whole) - request->size, request->alignment)};
        for (size_t i = 0; i < TH_COUNT(starts); i++) {
            const th_span range = {starts[i], request->size};
            const uint64_t cost = th_span_covers(whole, range)
                                      ? cost_of(handover->pool, request, block, range)
                                      : UINT64_MAX;
            bool is_open = false;
            TH_TRY(cost < least ? th_check_window(handover, block, range, &is_open) : TALLY_OK);
            if (is_open) {
                least = cost;
                *best = block;
                *window = range;
            }
        }
    }
    return TALLY_OK;
}

static tally_status reserve(th_pool *pool, th_request *request, uint64_t least) {
    const th_figures heap = th_request_figures(pool, request);
    th_arena *arena = request->arena;
    /* The host has one lane and does not stitch, so a block must not be cut off from its
     * neighbours. */
    const bool is_alone =
        th_is_host(pool) && arena->lane->private_pool == NULL && arena->size_class == TH_LARGE;
    const uint64_t reserved =
        th_max(arena->reserved, arena->has_given_up_aliases ? arena->held_before : 0);
    least = th_round_up(least, heap.page);
    for (uint64_t size = th_reservation_size(&heap, reserved, least, is_alone);;
         size = th_smaller_reservation(&heap, size, least)) {
        const tally_status status = th_region_reserve(pool, arena, size);
        request->lacks_addresses = status == TALLY_ERROR_OUT_OF_MEMORY;
        if (!request->lacks_addresses || size == least)
            return status;
    }
}

static tally_status add_region(th_pool *pool, th_request *request) {
    const uint64_t least = request->size + request->alignment - pool->alignment;
    TH_TRY(th_release_inherited(pool));
    return request->arena->lane->is_virtual ? reserve(pool, request, least)
                                            : th_add_segment(pool, request, least);
}

tally_status th_request_place(th_pool *pool, th_request *request, th_block **claimed) {
    TH_TRY(th_reconsider_aliases(pool, request));
    th_handover handover = th_request_handover(pool, request);
    th_block *block = NULL;
    th_span window = {0};
    TH_TRY(find_window(&handover, request, &block, &window));
    if (th_current(pool, TH_PENDING) > 0 && needs_memory(pool, block, window)) {
        TH_TRY(th_pending_collect(pool));
        TH_TRY(find_window(&handover, request, &block, &window));
    }
    /* Under pressure and without aliases, a range that has memory comes first. Backing the best fit
     * would mean unmapping extents elsewhere. */
    if (pool->reclaim.under_pressure && !th_uses_aliases(pool, request) &&
        needs_memory(pool, block, window)) {
        const th_offer backed = th_best_backed_range(request->arena, request);
        if (backed.block != NULL)
            return claim_window(&handover, request, backed.block, backed.range, claimed);
    }
    TH_TRY(request->placement != TH_BEST_FIT
               ? find_cheapest_window(&handover, request, &block, &window)
               : TALLY_OK);
    while (block == NULL) {
        TH_TRY(add_region(pool, request));
        handover = th_request_handover(pool, request);
        TH_TRY(find_window(&handover, request, &block, &window));
    }
    return claim_window(&handover, request, block, window, claimed);
}
