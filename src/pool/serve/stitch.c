#include "pool/serve/stitch.h"

#include "pool/cache/lanes.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/memory/departure.h"
#include "pool/memory/idle.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/growth.h"
#include "pool/serve/request.h"

bool th_can_stitch(const th_pool *pool, const th_request *request) {
    return pool->options.stitch && !th_driver_is_synchronous(pool->driver) &&
           request->arena->lane->is_virtual;
}

static bool is_worth_taking(const th_pool *pool, const th_request *request, const th_idle *idle) {
    const th_arena *from = idle->block->region->arena;
    const th_extent *extent = idle->mapping->extent;
    if (pool->reclaim.under_pressure || from->lane->is_closed) {
        return true;
    }
    /* A page of small blocks is worth too little to take two streams off the warm path. */
    if (from != request->arena && from->size_class == TH_SMALL) {
        return false;
    }
    /* With room, moving within an arena would only have to be undone in the next step. */
    return from == request->arena ? th_uses_aliases(pool, request) && !from->has_given_up_aliases
                                  : th_may_change_stream(extent->moves, extent->is_contested);
}

tally_status th_choose_donors(th_pool *pool, th_request *request, uint64_t missing, uint64_t room,
                              th_donors *donors) {
    const th_figures heap = th_request_figures(pool, request);
    const bool aliases = th_uses_aliases(pool, request);
    *donors = (th_donors){.handover = aliases ? th_request_handover(pool, request)
                                              : th_handover_begin(pool, NULL, false)};
    if (missing == 0 || !th_can_stitch(pool, request) || !th_prefers_stitching(&heap, missing)) {
        return TALLY_OK;
    }
    request->has_too_many_aliases = aliases && heap.is_under_pressure &&
                                    !request->ignores_alias_bound && th_has_too_many_aliases(&heap);
    if (request->has_too_many_aliases || (!aliases && !th_may_give_back(pool))) {
        return TALLY_OK;
    }
    th_selection same_class = {.omits = {true, true}};
    same_class.omits[request->arena->size_class] = false;
    if (th_has_undeclared_uses(pool) && !heap.is_under_pressure) {
        same_class.stream = request->arena->lane->stream; /* nothing shows that another is done */
    }
    TH_TRY(th_idle_collect(pool, same_class, aliases ? TH_NEWEST_FIRST : TH_OLDEST_FIRST));
    th_idle *all = pool->memory.idle.items;
    request->has_counted_all_idle = true;
    /* Aliases come from the arena itself first, as those tie it to no other stream. Moves do last.
     */
    for (int round = 0; round < 2; round++) {
        for (size_t i = donors->count; i < pool->memory.idle.count && donors->bytes < missing;
             i++) {
            const th_idle idle = all[i];
            const th_arena *from = idle.block->region->arena;
            const bool fits = idle.mapping != NULL && idle.span.size <= room;
            request->has_counted_all_idle &= fits;
            bool is_allowed = fits && (from == request->arena) == (aliases == (round == 0)) &&
                              is_worth_taking(pool, request, &idle);
            TH_TRY(is_allowed
                       ? th_handover_allows(&donors->handover, from, idle.freed_at, &is_allowed)
                       : TALLY_OK);
            if (is_allowed) {
                all[i] = all[donors->count];
                all[donors->count++] = idle;
                donors->bytes += idle.span.size;
            }
        }
    }
    return TALLY_OK;
}

static tally_status unmap_donors(th_pool *pool, const th_donors *donors) {
    th_departure departure = {0};
    for (size_t i = 0; i < donors->count; i++) {
        pool->memory.idle.items[i].mapping->extent->moves++;
        th_departure_add_idle(pool, &departure, &pool->memory.idle.items[i]);
    }
    return th_depart(pool, &departure, TH_KEEP_EXTENTS, TALLY_OK);
}

tally_status th_stitch(th_pool *pool, const th_request *request, const th_donors *donors,
                       th_block *claimed) {
    if (!th_uses_aliases(pool, request)) {
        return unmap_donors(pool, donors);
    }
    th_arena *arena = request->arena;
    if (donors->count > 0 && !th_is_closed(pool->memory.idle.items[0].mapping)) {
        arena->stitch_debt =
            th_stitch_debt(arena->stitch_debt, pool->order.clock - arena->stitched_at,
                           donors->bytes, th_current(pool, TH_COMMITTED));
        arena->stitched_at = pool->order.clock;
    }
    for (size_t i = 0; i < donors->count; i++) {
        const th_idle *idle = &pool->memory.idle.items[i];
        const th_gap gap = th_first_gap_for(pool, claimed, idle->span.size);
        TH_TRY(gap.size > 0 ? th_alias_add(&donors->handover, idle, claimed, gap.address)
                            : TALLY_OK);
    }
    return TALLY_OK;
}

tally_status th_reconsider_aliases(th_pool *pool, const th_request *request) {
    th_arena *arena = request->arena;
    if (arena->stitch_debt == 0 || arena->has_given_up_aliases || arena->lane->requests > 1) {
        return TALLY_OK;
    }
    const th_figures heap = th_request_figures(pool, request);
    if (!th_should_give_up_aliases(arena->stitch_debt) && !th_has_too_many_aliases(&heap)) {
        return TALLY_OK;
    }
    arena->has_given_up_aliases = heap.is_under_pressure;
    return heap.is_under_pressure ? TALLY_OK : th_arena_start_afresh(pool, arena);
}
