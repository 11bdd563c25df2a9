/* A series can itself free memory with a new stamp, as when it drops a workspace. So it may move
 * its horizon up, but only this often. */
#include "pool/reclaim/wait.h"

#include "pool/core/mapping_table.h"
#include "pool/memory/aliases.h"
#include "pool/memory/idle.h"
#include "pool/order/capture.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"

enum { MOST_HORIZONS = 3 };

/* Callers add old stamps first, so an offer stops growing at the first stamp that brings enough. */
static void add_to_offer(const th_wait *self, th_stream *stream, uint64_t stamp, uint64_t bytes) {
    if (stream->done < stamp && stamp <= self->horizon && stream->offer.bytes < self->wanted) {
        stream->offer.bytes += bytes;
        stream->offer.clock = th_max(stream->offer.clock, stamp);
    }
}

static void offer_pending(th_pool *pool, const th_wait *self, th_stream *user) {
    if (self->goal == TH_FOR_SPARES)
        return;
    const bool takes_all = self->goal == TH_FOR_ALL && self->selection.lanes == TH_PUBLIC_LANES;
    TH_LIST_EACH(th_use, use, &user->uses) {
        const th_arena *arena = use->block->region->arena;
        const bool is_own_lane = self->arena != NULL && arena->lane == self->arena->lane;
        if (takes_all || is_own_lane || th_selects_lane(self->selection, arena->lane)) {
            /* With undeclared uses, a block of another arena needs the whole device first. */
            const bool needs_device = th_has_undeclared_uses(pool) && arena != self->arena &&
                                      self->goal != TH_FOR_PENDING &&
                                      !th_is_finished(pool, arena->lane, use->freed_at);
            add_to_offer(self, needs_device ? &pool->order.whole_device : user, use->freed_at,
                         use->block->size);
        }
    }
}

static tally_status offer_idle(th_pool *pool, const th_wait *self) {
    TH_TRY(th_idle_collect(pool, self->selection, TH_OLDEST_FIRST));
    for (size_t i = 0; i < pool->memory.idle.count; i++) {
        const th_idle *idle = &pool->memory.idle.items[i];
        th_idle_keep_stamp(idle);
        add_to_offer(self, th_deciding_stream(pool, idle->block->region->arena->lane),
                     idle->freed_at, idle->span.size);
    }
    /* Released private pools offer 0 bytes, as their sizes are not known. So they are waited for
     * last. */
    TH_LIST_EACH(th_private_pool, released, &pool->cache.released_pools) {
        TH_LIST_EACH_BY(th_lane, in_group, lane, &released->lanes) {
            add_to_offer(self, th_deciding_stream(pool, lane),
                         self->selection.lanes != TH_PRIVATE_LANES ? released->released_at : 0, 0);
        }
    }
    return TALLY_OK;
}

static void offer_spares_in(th_pool *pool, const th_wait *self, const th_lane *lane) {
    th_stream *stream = th_deciding_stream(pool, lane);
    TH_LIST_EACH_BY(th_region, in_lane, region, &lane->regions)
        TH_MAPPINGS_EACH(mapping, region, region->span)
            add_to_offer(self, stream, th_is_spare(mapping) ? mapping->used_at : 0, 0);
}

static void offer_spares(th_pool *pool, const th_wait *self) {
    TH_LIST_EACH_BY(th_lane, in_group, lane, th_selected_group(pool, self->selection))
        if (th_selects_lane(self->selection, lane))
            offer_spares_in(pool, self, lane);
}

static bool is_better(const th_wait *self, const th_stream *stream, const th_stream *best) {
    if (stream->offer.clock == 0 || stream->offer.refused_in == self->serial)
        return false;
    if (best == NULL || best->offer.bytes < self->wanted)
        return best == NULL || stream->offer.bytes > best->offer.bytes;
    return stream->offer.bytes >= self->wanted && stream->state != TH_STREAM_DEVICE &&
           stream->offer.clock < best->offer.clock;
}

static tally_status choose(th_pool *pool, const th_wait *self, th_stream **best) {
    th_stream *device = &pool->order.whole_device;
    device->offer.bytes = device->offer.clock = 0;
    offer_pending(pool, self, device);
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        stream->offer.bytes = stream->offer.clock = 0;
        offer_pending(pool, self, stream);
    }
    TH_TRY(self->goal == TH_FOR_MEMORY || self->goal == TH_FOR_ALL ? offer_idle(pool, self)
                                                                   : TALLY_OK);
    if (self->goal == TH_FOR_SPARES || self->goal == TH_FOR_ALL)
        offer_spares(pool, self);
    *best = NULL;
    TH_LIST_EACH(th_stream, stream, &pool->order.streams)
        *best = self->mode == TH_WAIT && is_better(self, stream, *best) ? stream : *best;
    bool is_allowed = is_better(self, device, *best);
    TH_TRY(is_allowed && self->mode == TH_WAIT_IF_IDLE
               ? th_known_streams_have_passed(pool, self->horizon, &is_allowed)
               : TALLY_OK);
    *best = is_allowed ? device : *best;
    return TALLY_OK;
}

tally_status th_wait_once(th_pool *pool, th_wait *self, bool *has_waited) {
    *has_waited = false;
    self->serial = self->serial != 0 ? self->serial : th_next_search(pool);
    while (!*has_waited && self->mode != TH_SKIP_BUSY && th_driver_has_events(pool->driver) &&
           !th_is_capturing(pool)) {
        th_stream *stream = NULL;
        TH_TRY(self->horizons > 0 ? choose(pool, self, &stream) : TALLY_OK);
        const uint64_t now = th_clock_submitted(pool);
        if (stream != NULL) {
            const uint64_t clock = stream->offer.clock;
            TH_TRY(th_handover_await(pool, stream, clock));
            *has_waited = stream->done >= clock;
            stream->offer.refused_in = *has_waited ? 0 : self->serial; /* it is capturing */
        } else if (self->horizon < now && self->horizons < MOST_HORIZONS) {
            self->horizons++;
            self->horizon = now;
        } else {
            break;
        }
    }
    return TALLY_OK;
}
