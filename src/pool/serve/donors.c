#include "pool/serve/donors.h"

#include "pool/cache/lanes.h"
#include "pool/memory/departure.h"
#include "pool/memory/idle_list.h"
#include "pool/policy/growth.h"

typedef struct search {
    th_pool *pool;
    th_request *request;
    th_donors *donors;
    th_figures heap;
    uint64_t missing, room;
    bool aliases;
} search;

bool th_can_stitch(const th_pool *pool, const th_request *request) {
    return pool->options.stitch && !th_driver_is_synchronous(pool->driver) &&
           request->arena->lane->is_virtual;
}

static bool has_enough(const search *self) {
    return self->donors->bytes >= self->missing;
}

static bool gives_freely(const search *self, const th_arena *from) {
    return self->heap.is_under_pressure || from->lane->is_closed;
}

static bool is_worth_asking(const search *self, const th_arena *from) {
    const th_arena *own = self->request->arena;
    if (!self->heap.is_under_pressure && th_has_undeclared_uses(self->pool) &&
        from->lane->stream != own->lane->stream)
        return false; /* nothing shows that another stream is done */
    if (!from->lane->is_virtual || gives_freely(self, from))
        return from->lane->is_virtual;
    /* With room, an arena does not move its own extents, since the next step would move them back.
     * Nor does it take another lane's small pages, which are not worth two streams' warm paths. */
    return !own->has_given_up_aliases && !from->has_given_up_aliases &&
           (from == own ? self->aliases : from->size_class == TH_LARGE);
}

static tally_status consider(const search *self, th_mapping *mapping, bool *is_taken) {
    th_donors *donors = self->donors;
    th_extent *extent = mapping->extent;
    const th_arena *from = mapping->region->arena;
    self->request->has_counted_all_idle &= extent->size <= self->room;
    *is_taken =
        extent->size <= self->room && (gives_freely(self, from) || from == self->request->arena ||
                                       th_may_change_stream(extent->moves, extent->is_contested));
    TH_TRY(*is_taken ? th_handover_allows(&donors->handover, from, mapping->used_at, is_taken)
                     : TALLY_OK);
    if (*is_taken) {
        extent->seen_in = donors->handover.serial;
        mapping->next_donor = NULL;
        *(donors->first != NULL ? &donors->last->next_donor : &donors->first) = mapping;
        donors->last = mapping;
        donors->bytes += extent->size;
    }
    return TALLY_OK;
}

static tally_status take_listed(const search *self, th_arena *from) {
    const th_idle_order order =
        self->aliases && from == self->request->arena ? TH_NEWEST_FIRST : TH_OLDEST_FIRST;
    uint64_t looks = th_most_vain_looks(&self->heap);
    for (th_mapping *mapping = NULL; looks > 0 && !has_enough(self) &&
                                     (mapping = th_idle_list_next(from, order, mapping)) != NULL;) {
        bool is_taken = mapping->extent->seen_in == self->donors->handover.serial;
        TH_TRY(is_taken ? TALLY_OK : consider(self, mapping, &is_taken));
        looks -= !is_taken;
    }
    return TALLY_OK;
}

static tally_status take_from(const search *self, th_lane *lane) {
    if (lane == NULL || lane->private_pool != NULL || has_enough(self))
        return TALLY_OK;
    th_arena *from = &lane->arenas[self->request->arena->size_class];
    if (!is_worth_asking(self, from)) {
        self->request->has_counted_all_idle &= lane->region_count == 0;
        return TALLY_OK;
    }
    TH_TRY(take_listed(self, from));
    if (has_enough(self) ||
        !th_should_list_again(&self->heap, th_freed_since_listing(self->pool, from)))
        return TALLY_OK;
    TH_TRY(th_idle_list_fill(self->pool, from));
    return take_listed(self, from);
}

static tally_status take_from_others(const search *self) {
    th_pool *pool = self->pool;
    const th_lane *own = self->request->arena->lane;
    TH_TRY(take_from(self, own->stream->closed_lane));
    for (uint64_t left = th_min(pool->cache.public_lane_count, th_most_vain_looks(&self->heap));
         left > 0 && !has_enough(self); left--) {
        th_lane *lane = th_next_public_lane(pool);
        TH_TRY(lane != own && lane != own->stream->closed_lane ? take_from(self, lane) : TALLY_OK);
        if (has_enough(self))
            th_lane_put_first(pool, lane);
    }
    return TALLY_OK;
}

tally_status th_choose_donors(th_pool *pool, th_request *request, uint64_t missing, uint64_t room,
                              th_donors *donors) {
    const search self = {.pool = pool,
                         .request = request,
                         .donors = donors,
                         .heap = th_request_figures(pool, request),
                         .missing = missing,
                         .room = room,
                         .aliases = th_uses_aliases(pool, request)};
    *donors = (th_donors){.handover = self.aliases ? th_request_handover(pool, request)
                                                   : th_handover_begin(pool, NULL, false)};
    if (missing == 0 || !th_can_stitch(pool, request) || !th_prefers_stitching(&self.heap, missing))
        return TALLY_OK;
    request->has_too_many_aliases = self.aliases && self.heap.is_under_pressure &&
                                    !request->ignores_alias_bound &&
                                    th_has_too_many_aliases(&self.heap);
    if (request->has_too_many_aliases || (!self.aliases && !th_may_give_back(pool)))
        return TALLY_OK;
    request->has_counted_all_idle = self.heap.is_under_pressure;
    /* An alias comes from the arena itself first, as that ties it to no other stream. A move comes
     * from there last. */
    th_lane *own = request->arena->lane;
    TH_TRY(self.aliases ? take_from(&self, own) : TALLY_OK);
    TH_TRY(take_from_others(&self));
    return self.aliases ? TALLY_OK : take_from(&self, own);
}
