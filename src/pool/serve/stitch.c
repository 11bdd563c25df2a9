#include "pool/serve/stitch.h"

#include "pool/cache/lanes.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/memory/departure.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/growth.h"
#include "pool/serve/request.h"

static tally_status unmap_donors(th_pool *pool, const th_donors *donors) {
    th_departure departure = {0};
    for (const th_mapping *donor = donors->first; donor != NULL; donor = donor->next_donor) {
        donor->extent->moves++;
        th_departure_add_extent(&departure, donor->extent);
    }
    return th_depart(pool, &departure, TH_KEEP_EXTENTS, TALLY_OK);
}

static void note_stitch(th_pool *pool, const th_request *request, const th_donors *donors) {
    const th_figures heap = th_request_figures(pool, request);
    th_arena *arena = request->arena;
    th_stitch_history *history = &pool->cache.stitching[arena->size_class];
    history->looks += arena->looks;
    arena->looks = 0;
    *history = th_after_stitch(&heap, *history, pool->order.clock, donors->bytes);
}

tally_status th_stitch(th_pool *pool, const th_request *request, const th_donors *donors,
                       th_block *claimed) {
    if (donors->first == NULL)
        return TALLY_OK;
    if (!th_uses_aliases(pool, request))
        return unmap_donors(pool, donors);
    if (!th_is_closed(donors->first))
        note_stitch(pool, request, donors);
    for (const th_mapping *idle = donors->first; idle != NULL; idle = idle->next_donor) {
        const th_gap gap = th_first_gap_for(pool, claimed, idle->span.size);
        TH_TRY(gap.size > 0 ? th_alias_add(&donors->handover, idle, claimed, gap.address)
                            : TALLY_OK);
    }
    return TALLY_OK;
}

tally_status th_reconsider_aliases(th_pool *pool, const th_request *request) {
    th_arena *arena = request->arena;
    const th_stitch_history *history = &pool->cache.stitching[arena->size_class];
    if (history->debt == 0 || arena->has_given_up_aliases || arena->lane->requests > 1 ||
        arena->lane->private_pool != NULL)
        return TALLY_OK;
    const th_figures heap = th_request_figures(pool, request);
    arena->has_given_up_aliases = th_should_give_up_aliases(&heap, history);
    return arena->has_given_up_aliases && arena->has_aliases && !heap.is_under_pressure
               ? th_arena_start_afresh(pool, arena)
               : TALLY_OK;
}
