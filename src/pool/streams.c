#include "pool/streams.h"

#include <stdlib.h>

tally_status th_stream_open(th_pool *pool, tally_stream handle, th_stream **stream) {
    handle = th_pointer_to(th_address_of(handle) & pool->stream_mask);
    TH_LIST_EACH(th_stream, known, &pool->streams) {
        if (known->handle == handle && !known->is_inherited) {
            *stream = known;
            return TALLY_OK;
        }
    }
    const bool has_events = th_driver_has_events(pool->driver);
    if (handle != NULL && !has_events) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "%s has no events, so it takes only the default stream", pool->driver->name);
    }
    *stream = calloc(1, sizeof **stream);
    if (*stream == NULL) {
        return th_fail_host_memory();
    }
    (*stream)->handle = handle;
    (*stream)->done = has_events ? pool->clock : UINT64_MAX;
    th_list_append(&pool->streams, &(*stream)->link);
    return TALLY_OK;
}

static tally_status add_lane(th_pool *pool, th_stream *stream) {
    th_lane *lane = calloc(1, sizeof *lane);
    if (lane == NULL) {
        return th_fail_host_memory();
    }
    lane->stream = stream;
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        th_arena *arena = &lane->arenas[size_class];
        arena->column = &pool->books.classes[size_class];
        arena->lane = lane;
        arena->size_class = size_class;
    }
    th_list_append(&pool->lanes, &lane->link);
    stream->lane = lane;
    return TALLY_OK;
}

tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane) {
    th_stream *stream = NULL;
    TH_TRY(th_stream_open(pool, handle, &stream));
    if (stream->lane == NULL) {
        TH_TRY(add_lane(pool, stream));
    }
    *lane = pool->recent_lane = stream->lane;
    pool->recent_handle = th_address_of(stream->handle);
    return TALLY_OK;
}

static tally_status make_spare_fence(th_pool *pool) {
    th_fence *fence = calloc(1, sizeof *fence);
    if (fence == NULL) {
        return th_fail_host_memory();
    }
    const tally_status status = TH_DRIVER_CALL(pool->driver, event_create, &fence->event);
    if (status != TALLY_OK) {
        free(fence);
        return status;
    }
    th_list_append(&pool->spare_fences, &fence->link);
    return TALLY_OK;
}

tally_status th_stream_fence(th_pool *pool, th_stream *stream, uint64_t clock) {
    const th_fence *newest = TH_LIST_ITEM(th_fence, stream->fences.last);
    if (stream->done >= clock || (newest != NULL && newest->clock >= clock)) {
        return TALLY_OK;
    }
    if (pool->spare_fences.first == NULL) {
        TH_TRY(make_spare_fence(pool));
    }
    th_fence *fence = TH_LIST_FIRST(th_fence, &pool->spare_fences);
    TH_TRY(TH_DRIVER_CALL(pool->driver, event_record, fence->event, stream->handle));
    fence->clock = pool->clock;
    th_list_remove(&pool->spare_fences, &fence->link);
    th_list_append(&stream->fences, &fence->link);
    return TALLY_OK;
}

static void advance(th_pool *pool, th_stream *stream, uint64_t clock) {
    stream->done = clock;
    TH_LIST_EACH(th_fence, fence, &stream->fences) {
        if (fence->clock > clock) {
            break;
        }
        th_list_remove(&stream->fences, &fence->link);
        th_list_append(&pool->spare_fences, &fence->link);
    }
}

tally_status th_stream_poll(th_pool *pool, th_stream *stream, uint64_t clock) {
    TH_TRY(th_stream_fence(pool, stream, clock));
    while (stream->done < clock) {
        const th_fence *oldest = TH_LIST_FIRST(th_fence, &stream->fences);
        int32_t is_done = 0;
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_query, oldest->event, &is_done));
        if (!is_done) {
            break;
        }
        advance(pool, stream, oldest->clock);
    }
    return TALLY_OK;
}

static const th_fence *first_fence_after(const th_stream *stream, uint64_t clock) {
    const th_fence *fence = TH_LIST_FIRST(th_fence, &stream->fences);
    while (fence->clock < clock) {
        fence = TH_LIST_ITEM(th_fence, fence->link.next);
    }
    return fence;
}

tally_status th_stream_await(th_pool *pool, th_stream *stream, uint64_t clock) {
    TH_TRY(th_stream_poll(pool, stream, clock));
    if (stream->done < clock) {
        const th_fence *fence = first_fence_after(stream, clock);
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_synchronize, fence->event));
        advance(pool, stream, fence->clock);
    }
    return TALLY_OK;
}

tally_status th_stream_follow(th_pool *pool, th_stream *stream, th_stream *earlier,
                              uint64_t clock) {
    if (stream == earlier) {
        return TALLY_OK;
    }
    TH_TRY(th_stream_poll(pool, earlier, clock));
    if (earlier->done >= clock) {
        return TALLY_OK;
    }
    if (pool->driver->table.stream_wait != NULL) {
        return TH_DRIVER_CALL(pool->driver, stream_wait, stream->handle,
                              first_fence_after(earlier, clock)->event);
    }
    return pool->options.host_wait ? th_stream_await(pool, earlier, clock)
                                   : TALLY_ERROR_OUT_OF_MEMORY;
}

static void prune_lanes(th_pool *pool) {
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (lane->region_count == 0) {
            lane->stream->lane = NULL;
            th_list_remove(&pool->lanes, &lane->link);
            free(lane);
        }
    }
    pool->recent_lane = NULL;
}

tally_status th_streams_prune(th_pool *pool) {
    prune_lanes(pool);
    TH_LIST_EACH(th_stream, stream, &pool->streams) {
        if (stream->lane == NULL && stream->use_count == 0) {
            advance(pool, stream, UINT64_MAX);
            th_list_remove(&pool->streams, &stream->link);
            free(stream);
        }
    }
    TH_LIST_EACH(th_fence, fence, &pool->spare_fences) {
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_destroy, fence->event));
        th_list_remove(&pool->spare_fences, &fence->link);
        free(fence);
    }
    return TALLY_OK;
}

void th_streams_inherit(th_pool *pool) {
    TH_LIST_EACH(th_stream, stream, &pool->streams) {
        stream->is_inherited = true;
    }
    pool->recent_lane = NULL;
}
