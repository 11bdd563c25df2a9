#include "pool/reclaim/release.h"

#include "pool/core/mapping_table.h"
#include "pool/memory/aliases.h"
#include "pool/memory/departure.h"
#include "pool/memory/idle.h"
#include "pool/order/handover.h"

static tally_status choose_idle(th_pool *pool, th_selection selection, uint64_t wanted,
                                th_departure *departure) {
    TH_LIST_EACH(th_extent, extent, &pool->memory.unmapped_extents)
        if (departure->bytes < wanted && !extent->is_leaving &&
            !selection.omits[extent->size_class])
            th_departure_add_unmapped(departure, extent);
    const th_handover handover = th_handover_begin(pool, NULL, false);
    TH_TRY(th_idle_collect(pool, selection, TH_OLDEST_FIRST));
    for (size_t i = 0; i < pool->memory.idle.count && departure->bytes < wanted; i++) {
        const th_idle *idle = &pool->memory.idle.items[i];
        bool is_allowed = false;
        TH_TRY(
            th_handover_allows(&handover, idle->block->region->arena, idle->freed_at, &is_allowed));
        if (is_allowed)
            th_departure_add_idle(pool, departure, idle);
    }
    return TALLY_OK;
}

tally_status th_release_idle(th_pool *pool, th_selection selection, uint64_t wanted) {
    th_departure departure = {0};
    return wanted > 0 && th_may_give_back(pool)
               ? th_depart(pool, &departure, TH_RELEASE_EXTENTS,
                           choose_idle(pool, selection, wanted, &departure))
               : TALLY_OK;
}

static tally_status choose_spares_in(const th_handover *handover, const th_lane *lane,
                                     th_departure *departure) {
    TH_LIST_EACH_BY(th_region, in_lane, region, &lane->regions) {
        TH_MAPPINGS_EACH(mapping, region, region->span) {
            bool is_allowed = false;
            if (th_is_spare(mapping) && !mapping->is_leaving && mapping->users == 0)
                TH_TRY(th_handover_allows(handover, region->arena, mapping->used_at, &is_allowed));
            if (is_allowed)
                th_departure_add_spare(departure, mapping);
        }
    }
    return TALLY_OK;
}

static tally_status choose_spares(th_pool *pool, th_selection selection, th_departure *departure) {
    const th_handover handover = th_handover_begin(pool, NULL, false);
    TH_LIST_EACH_BY(th_lane, in_group, lane, th_selected_group(pool, selection)) {
        TH_TRY(th_selects_lane(selection, lane) ? choose_spares_in(&handover, lane, departure)
                                                : TALLY_OK);
    }
    return TALLY_OK;
}

tally_status th_release_spares(th_pool *pool, th_selection selection) {
    th_departure departure = {0};
    return th_may_give_back(pool) ? th_depart(pool, &departure, TH_KEEP_EXTENTS,
                                              choose_spares(pool, selection, &departure))
                                  : TALLY_OK;
}

tally_status th_release_inherited(th_pool *pool) {
    if (pool->reclaim.shed_generation != pool->account.generation &&
        th_driver_is_synchronous(pool->driver)) {
        TH_TRY(th_release_idle(pool, (th_selection){.lanes = TH_INHERITED_LANES}, UINT64_MAX));
        pool->reclaim.shed_generation = pool->account.generation;
    }
    return TALLY_OK;
}
