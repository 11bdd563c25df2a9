#include "pool/cache/lanes.h"

#include "pool/memory/regions.h"
#include "pool/order/fences.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"

#include <stdlib.h>

tally_status th_lane_add(th_pool *pool, th_stream *stream, th_lane **lane) {
    *lane = calloc(1, sizeof **lane);
    if (*lane == NULL) {
        return th_fail_host_memory();
    }
    (*lane)->stream = stream;
    (*lane)->is_virtual = th_uses_virtual_memory(pool);
    stream->references++;
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        th_arena *arena = &(*lane)->arenas[size_class];
        arena->column = &pool->account.books.classes[size_class];
        arena->lane = *lane;
        arena->size_class = size_class;
    }
    th_list_append(&pool->cache.lanes, &(*lane)->link);
    return TALLY_OK;
}

static void detach(th_lane *lane) {
    if (lane->stream->own_lane == lane) {
        lane->stream->own_lane = NULL;
    }
    if (lane->stream->other_lane == lane) {
        lane->stream->other_lane = NULL;
    }
    lane->stream->references--;
}

static bool is_in_use(const th_lane *lane) {
    return lane->private_pool != NULL || lane->workspace.block != NULL || lane->requests > 0;
}

/* Whether nobody is likely to allocate from the lane again. `last_use` is its latest stamp. */
static bool is_abandoned(const th_pool *pool, const th_lane *lane, uint64_t *last_use) {
    const th_stream *stream = lane->stream;
    if (is_in_use(lane) || lane->is_closed || lane->is_virtual != th_uses_virtual_memory(pool)) {
        return false;
    }
    const bool is_retired = stream->state == TH_STREAM_RETIRED;
    /* Live blocks go with the lane, unless their frees would record on a stream that may be gone.
     */
    if (is_retired && !pool->options.record_at_free && !th_has_undeclared_uses(pool)) {
        *last_use = UINT64_MAX;
        return true;
    }
    /* Some streams end unannounced, and a released private pool leaves its lanes behind. */
    const bool is_kept = (stream->own_lane == lane || stream->other_lane == lane) &&
                         !th_records_at_free(pool, stream);
    if (!is_retired && (stream->state != TH_STREAM_OPEN || is_kept)) {
        return false;
    }
    *last_use = 0;
    size_t empty_regions = 0;
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        TH_INDEX_EACH(block, &lane->arenas[size_class].index, 1) {
            if (!th_block_fills_region(block)) {
                return false;
            }
            empty_regions++;
            *last_use = th_max(*last_use, block->free.freed_at);
        }
    }
    return empty_regions == lane->region_count;
}

/* Taking over a finished lane keeps a program that makes streams without end from piling up lanes,
 * each with its addresses and its cache. */
static tally_status find_own_lane(th_pool *pool, th_stream *stream) {
    const th_handover handover = th_handover_begin(pool, NULL, false);
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        uint64_t last_use = 0;
        if (!is_abandoned(pool, lane, &last_use)) {
            continue;
        }
        bool is_allowed = false;
        TH_TRY(th_handover_allows(&handover, &lane->arenas[TH_SMALL], last_use, &is_allowed));
        if (is_allowed) {
            /* The lane's stamps will be read against the new stream's events. */
            TH_TRY(pool->options.record_at_free
                       ? th_stream_fence_now(pool, stream, pool->order.clock)
                       : TALLY_OK);
            detach(lane);
            lane->stream = stream;
            stream->own_lane = lane;
            stream->references++;
            return TALLY_OK;
        }
    }
    return th_lane_add(pool, stream, &stream->own_lane);
}

tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane) {
    const bool is_for_host = th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS);
    th_stream *stream = NULL;
    TH_TRY(is_for_host ? th_stream_open_host(pool, &stream)
                       : th_stream_open(pool, handle, &stream));

    if (stream->entered_lane == NULL && stream->own_lane == NULL) {
        TH_TRY(find_own_lane(pool, stream));
    }
    *lane = stream->entered_lane != NULL ? stream->entered_lane : stream->own_lane;
    const bool is_warm =
        !is_for_host && !th_records_at_free(pool, stream) && pool->cache.bypasses == 0;
    if (is_warm) {
        stream->warm_lane = *lane;
        stream->warm_in = pool->cache.epoch;
        th_set_recent_stream(pool, stream);
    }
    return TALLY_OK;
}

tally_status th_streams_prune(th_pool *pool) {
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (lane->region_count == 0 && !is_in_use(lane)) {
            detach(lane);
            th_list_remove(&pool->cache.lanes, &lane->link);
            free(lane);
        }
    }
    th_forget_warm_lanes(pool);
    th_streams_drop_unused(pool);
    return th_fences_destroy_spares(pool);
}

void th_streams_inherit(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        if (stream->entered_lane == NULL) {
            th_stream_close(pool, stream, TH_STREAM_INHERITED);
        }
    }
    th_forget_warm_lanes(pool);
}

void th_lanes_switch(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        th_lane *other = stream->other_lane;
        stream->other_lane = stream->own_lane;
        stream->own_lane = other;
    }
}

tally_status th_arena_start_afresh(th_pool *pool, th_arena *arena) {
    th_lane *closed = NULL;
    TH_TRY(th_lane_add(pool, arena->lane->stream, &closed));
    closed->is_closed = closed->is_virtual = true;
    closed->launches_end = arena->lane->launches_end;
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        if (region->arena == arena) {
            th_region_move(region, &closed->arenas[arena->size_class]);
        }
    }
    arena->has_given_up_aliases = true;
    arena->has_aliases = false;
    arena->stitch_debt = 0;
    return TALLY_OK;
}
