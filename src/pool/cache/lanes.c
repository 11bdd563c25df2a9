#include "pool/cache/lanes.h"

#include "pool/core/mapping_table.h"
#include "pool/memory/aliases.h"
#include "pool/memory/idle_list.h"
#include "pool/memory/regions.h"
#include "pool/order/fences.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"

#include <stdlib.h>

static void join_public_lanes(th_pool *pool, th_lane *lane) {
    th_list_append(&pool->cache.public_lanes, &lane->in_group);
    pool->cache.public_lane_count++;
}

void th_lane_make_public(th_pool *pool, th_lane *lane) {
    th_list_remove(&lane->private_pool->lanes, &lane->in_group);
    lane->private_pool = NULL;
    join_public_lanes(pool, lane);
}

th_lane *th_next_public_lane(th_pool *pool) {
    th_link *first = pool->cache.public_lanes.first;
    th_list_remove(&pool->cache.public_lanes, first);
    th_list_append(&pool->cache.public_lanes, first);
    return TH_LIST_ITEM_BY(th_lane, in_group, first);
}

void th_lane_put_first(th_pool *pool, th_lane *lane) {
    th_list_remove(&pool->cache.public_lanes, &lane->in_group);
    th_list_prepend(&pool->cache.public_lanes, &lane->in_group);
}

tally_status th_lane_add(th_pool *pool, th_stream *stream, th_private_pool *private_pool,
                         th_lane **lane) {
    *lane = calloc(1, sizeof **lane);
    if (*lane == NULL)
        return th_fail_host_memory();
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
    (*lane)->private_pool = private_pool;
    if (private_pool != NULL)
        th_list_append(&private_pool->lanes, &(*lane)->in_group);
    else
        join_public_lanes(pool, *lane);
    return TALLY_OK;
}

static void detach(th_lane *lane) {
    if (lane->stream->own_lane == lane)
        lane->stream->own_lane = NULL;
    if (lane->stream->other_lane == lane)
        lane->stream->other_lane = NULL;
    if (lane->stream->closed_lane == lane)
        lane->stream->closed_lane = NULL;
    lane->stream->references--;
}

static bool is_in_use(const th_lane *lane) {
    return lane->private_pool != NULL || lane->workspace.block != NULL || lane->requests > 0;
}

/* Whether nobody is likely to allocate from the lane again. `last_use` is its latest stamp. */
static bool is_abandoned(const th_pool *pool, const th_lane *lane, uint64_t *last_use) {
    const th_stream *stream = lane->stream;
    if (is_in_use(lane) || lane->is_closed || lane->is_virtual != th_uses_virtual_memory(pool))
        return false;
    const bool is_retired = stream->state == TH_STREAM_RETIRED;
    /* A retired stream's lane passes on with its live blocks, unless their frees would need that
     * stream or the whole device. */
    if (is_retired && !pool->options.record_at_free && !th_has_undeclared_uses(pool)) {
        *last_use = UINT64_MAX;
        return true;
    }
    /* Some streams end unannounced, and a released private pool leaves its lanes behind. */
    const bool is_kept = (stream->own_lane == lane || stream->other_lane == lane) &&
                         !th_records_at_free(pool, stream);
    if (!is_retired && (stream->state != TH_STREAM_OPEN || is_kept))
        return false;
    *last_use = 0;
    size_t empty_regions = 0;
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        TH_INDEX_EACH(block, &lane->arenas[size_class].index, 1) {
            if (!th_block_fills_region(block))
                return false;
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
    enum { MOST_LOOKS = 16 };
    for (uint64_t left = th_min(pool->cache.public_lane_count, MOST_LOOKS); left > 0; left--) {
        th_lane *lane = th_next_public_lane(pool);
        uint64_t last_use = 0;
        if (!is_abandoned(pool, lane, &last_use))
            continue;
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
    return th_lane_add(pool, stream, NULL, &stream->own_lane);
}

tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane) {
    const bool is_for_host = th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS);
    th_stream *stream = NULL;
    TH_TRY(is_for_host ? th_stream_open_host(pool, &stream)
                       : th_stream_open(pool, handle, &stream));

    if (stream->entered_lane == NULL && stream->own_lane == NULL)
        TH_TRY(find_own_lane(pool, stream));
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
    TH_LIST_EACH_BY(th_lane, in_group, lane, &pool->cache.public_lanes) {
        if (lane->region_count == 0 && !is_in_use(lane)) {
            detach(lane);
            th_list_remove(&pool->cache.lanes, &lane->link);
            th_list_remove(&pool->cache.public_lanes, &lane->in_group);
            pool->cache.public_lane_count--;
            free(lane);
        }
    }
    th_forget_warm_lanes(pool);
    th_streams_drop_unused(pool);
    return th_fences_destroy_spares(pool);
}

void th_streams_inherit(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->order.streams)
        if (stream->entered_lane == NULL)
            th_stream_close(pool, stream, TH_STREAM_INHERITED);
    th_forget_warm_lanes(pool);
}

void th_lanes_switch(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        th_lane *other = stream->other_lane;
        stream->other_lane = stream->own_lane;
        stream->own_lane = other;
    }
}

static uint64_t active_bytes(const th_region *region) {
    uint64_t bytes = 0;
    TH_MAPPINGS_EACH(mapping, region, region->span)
        bytes += th_is_spare(mapping) ? 0 : mapping->span.size;
    return bytes;
}

tally_status th_arena_start_afresh(th_pool *pool, th_arena *arena) {
    th_stream *stream = arena->lane->stream;
    TH_TRY(stream->closed_lane == NULL ? th_lane_add(pool, stream, NULL, &stream->closed_lane)
                                       : TALLY_OK);
    th_lane *closed = stream->closed_lane;
    closed->is_closed = closed->is_virtual = true;
    closed->launches_end = th_max(closed->launches_end, arena->lane->launches_end);
    th_idle_list_clear(&closed->arenas[arena->size_class]);
    arena->held_before = 0;
    TH_LIST_EACH_BY(th_region, in_lane, region, &arena->lane->regions) {
        if (region->arena == arena) {
            arena->held_before += active_bytes(region);
            th_region_move(region, &closed->arenas[arena->size_class]);
        }
    }
    arena->has_aliases = false;
    return TALLY_OK;
}

void th_lanes_resume_aliases(th_pool *pool) {
    pool->cache.stitching[TH_SMALL] = pool->cache.stitching[TH_LARGE] = (th_stitch_history){0};
    TH_LIST_EACH_BY(th_lane, in_group, lane, &pool->cache.public_lanes) {
        lane->arenas[TH_SMALL].has_given_up_aliases = lane->arenas[TH_LARGE].has_given_up_aliases =
            false;
    }
}
