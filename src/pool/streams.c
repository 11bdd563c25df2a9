#include "pool/streams.h"

#include "pool/fences.h"

#include <stdlib.h>

static tally_stream own_handle(const th_pool *pool, tally_stream handle) {
    return th_pointer_to(th_address_of(handle) & pool->stream_mask);
}

static uint64_t owning_thread(const th_pool *pool, tally_stream handle) {
    return handle != NULL && handle == pool->driver->table.per_thread_stream ? th_thread_serial()
                                                                             : 0;
}

th_stream *th_stream_find(const th_pool *pool, tally_stream handle) {
    handle = own_handle(pool, handle);
    const uint64_t thread = owning_thread(pool, handle);
    TH_LIST_EACH(th_stream, stream, &pool->streams) {
        if (stream->handle == handle && stream->thread == thread &&
            stream->state == TH_STREAM_OPEN) {
            return stream;
        }
    }
    return NULL;
}

static void drop_unused_streams(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->streams) {
        if (stream->references == 0) {
            th_stream_forget(pool, stream);
            th_list_remove(&pool->streams, &stream->link);
            free(stream);
        }
    }
}

static tally_status add_stream(th_pool *pool, th_stream record, th_stream **stream) {
    drop_unused_streams(pool);
    *stream = malloc(sizeof **stream);
    if (*stream == NULL) {
        return th_fail_host_memory();
    }
    **stream = record;
    th_list_append(&pool->streams, &(*stream)->link);
    return TALLY_OK;
}

tally_status th_stream_open(th_pool *pool, tally_stream handle, th_stream **stream) {
    *stream = th_stream_find(pool, handle);
    if (*stream != NULL) {
        return TALLY_OK;
    }
    handle = own_handle(pool, handle);
    const bool has_events = th_driver_has_events(pool->driver);
    if (handle != NULL && !has_events) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "%s has no events, so it takes only the default stream", pool->driver->name);
    }
    const th_stream record = {.handle = handle,
                              .thread = owning_thread(pool, handle),
                              .done = has_events ? pool->clock : UINT64_MAX};
    return add_stream(pool, record, stream);
}

static tally_status open_host_stream(th_pool *pool, th_stream **host) {
    TH_LIST_EACH(th_stream, stream, &pool->streams) {
        if (stream->state == TH_STREAM_HOST) {
            *host = stream;
            return TALLY_OK;
        }
    }
    return add_stream(pool, (th_stream){.state = TH_STREAM_HOST, .done = UINT64_MAX}, host);
}

tally_status th_lane_add(th_pool *pool, th_stream *stream, th_lane **lane) {
    *lane = calloc(1, sizeof **lane);
    if (*lane == NULL) {
        return th_fail_host_memory();
    }
    (*lane)->stream = stream;
    stream->references++;
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        th_arena *arena = &(*lane)->arenas[size_class];
        arena->column = &pool->books.classes[size_class];
        arena->lane = *lane;
        arena->size_class = size_class;
    }
    th_list_append(&pool->lanes, &(*lane)->link);
    return TALLY_OK;
}

static void detach(th_lane *lane) {
    if (lane->stream->own_lane == lane) {
        lane->stream->own_lane = NULL;
    }
    lane->stream->references--;
}

/* Whether nobody is likely to allocate from the lane again. `last_use` is its latest stamp. */
static bool is_abandoned(const th_pool *pool, const th_lane *lane, uint64_t *last_use) {
    const th_stream *stream = lane->stream;
    if (lane->private_pool != NULL || lane->workspace.block != NULL) {
        return false;
    }
    const bool is_retired = stream->state == TH_STREAM_RETIRED;
    /* Live blocks go with the lane, unless their frees would record on a stream that may be gone.
     */
    if (is_retired && !pool->options.record_at_free) {
        *last_use = UINT64_MAX;
        return true;
    }
    /* Some streams end unannounced, and a released private pool leaves its lanes behind. */
    const bool is_kept = stream->own_lane == lane && !th_records_at_free(pool, stream);
    if (!is_retired && (stream->state != TH_STREAM_OPEN || is_kept)) {
        return false;
    }
    *last_use = 0;
    TH_LIST_EACH(th_region, region, &pool->regions) {
        const th_block *first = region->edge.after;
        if (region->arena->lane != lane) {
            continue;
        }
        if (first->state != TH_BLOCK_FREE || !th_block_fills_region(first)) {
            return false;
        }
        *last_use = th_max(*last_use, first->free.freed_at);
    }
    return true;
}

/* Taking over a finished lane keeps a program that makes streams without end from piling up lanes,
 * each with its addresses and its cache. */
static tally_status find_own_lane(th_pool *pool, th_stream *stream) {
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        uint64_t last_use = 0;
        if (!is_abandoned(pool, lane, &last_use)) {
            continue;
        }
        TH_TRY(th_stream_poll(pool, lane->stream, last_use));
        if (lane->stream->done >= last_use) {
            /* The lane's stamps will be read against the new stream's events. */
            TH_TRY(pool->options.record_at_free ? th_stream_fence_now(pool, stream, pool->clock)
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
    TH_TRY(is_for_host ? open_host_stream(pool, &stream) : th_stream_open(pool, handle, &stream));
    if (stream->entered_lane == NULL && stream->own_lane == NULL) {
        TH_TRY(find_own_lane(pool, stream));
    }
    *lane = stream->entered_lane != NULL ? stream->entered_lane : stream->own_lane;
    const bool is_warm = !is_for_host && !th_records_at_free(pool, stream) && pool->routes == 0;
    th_set_recent_lane(pool, is_warm ? *lane : NULL);
    pool->recent_handle = th_address_of(stream->handle);
    return TALLY_OK;
}

tally_status th_streams_prune(th_pool *pool) {
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (lane->region_count == 0 && lane->private_pool == NULL &&
            lane->workspace.block == NULL) {
            detach(lane);
            th_list_remove(&pool->lanes, &lane->link);
            free(lane);
        }
    }
    th_set_recent_lane(pool, NULL);
    drop_unused_streams(pool);
    return th_fences_destroy_spares(pool);
}

void th_streams_inherit(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->streams) {
        stream->state = stream->entered_lane == NULL ? TH_STREAM_INHERITED : stream->state;
    }
    th_set_recent_lane(pool, NULL);
}
