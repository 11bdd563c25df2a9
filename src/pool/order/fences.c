#include "pool/order/fences.h"

#include "pool/order/capture.h"
#include "pool/order/streams.h"

#include <stdlib.h>

static void advance(th_pool *pool, th_stream *stream, uint64_t clock) {
    stream->done = clock;
    TH_LIST_EACH(th_fence, fence, &stream->fences) {
        if (fence->clock > clock) {
            break;
        }
        th_list_remove(&stream->fences, &fence->link);
        th_list_append(&pool->order.spare_fences, &fence->link);
    }
}

static tally_status query_until(th_pool *pool, th_stream *stream, uint64_t clock) {
    while (stream->done < clock && stream->fences.first != NULL && !th_is_capturing(pool)) {
        const th_fence *oldest = TH_LIST_FIRST(th_fence, &stream->fences);
        int32_t is_done = 0;
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_query, oldest->event, &is_done));
        if (is_done && oldest->covers_default) {
            TH_TRY(TH_DRIVER_CALL(pool->driver, event_query, oldest->default_event, &is_done));
        }
        if (!is_done) {
            break;
        }
        advance(pool, stream, oldest->clock);
    }
    return TALLY_OK;
}

static tally_status make_spare(th_pool *pool) {
    th_fence *fence = calloc(1, sizeof *fence);
    if (fence == NULL) {
        return th_fail_host_memory();
    }
    const tally_status status = TH_DRIVER_CALL(pool->driver, event_create, &fence->event);
    if (status != TALLY_OK) {
        free(fence);
        return status;
    }
    th_list_append(&pool->order.spare_fences, &fence->link);
    return TALLY_OK;
}

static tally_status ask_if_capturing(th_pool *pool, const th_stream *stream, bool *is_capturing) {
    int32_t answer = stream->is_capturing;
    if (!answer && pool->driver->table.stream_is_capturing != NULL) {
        TH_TRY(
            TH_DRIVER_CALL(pool->driver, stream_is_capturing, th_stream_handle(stream), &answer));
    }
    *is_capturing = answer != 0;
    return TALLY_OK;
}

static tally_status synchronize(th_pool *pool, th_stream *stream, const th_fence *fence) {
    TH_TRY(TH_DRIVER_CALL(pool->driver, event_synchronize, fence->event));
    if (fence->covers_default) {
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_synchronize, fence->default_event));
    }
    advance(pool, stream, fence->clock);
    return TALLY_OK;
}

tally_status th_stream_catch_up(th_pool *pool, th_stream *stream) {
    if (!pool->options.record_at_free || stream->thread != 0) {
        return TALLY_OK;
    }
    TH_TRY(query_until(pool, stream, UINT64_MAX));
    const th_fence *newest = TH_LIST_ITEM(th_fence, stream->fences.last);
    bool is_capturing = false;
    TH_TRY(newest != NULL ? ask_if_capturing(pool, stream, &is_capturing) : TALLY_OK);
    if (newest == NULL || is_capturing) {
        return TALLY_OK;
    }
    if (pool->driver->table.stream_wait != NULL) {
        return TH_DRIVER_CALL(pool->driver, stream_wait, stream->handle, newest->event);
    }
    TH_TRY(th_check_may_wait(pool));
    return synchronize(pool, stream, newest);
}

static bool is_fenced(const th_stream *stream, uint64_t clock) {
    const th_fence *newest = TH_LIST_ITEM(th_fence, stream->fences.last);
    return stream->done >= clock || (newest != NULL && newest->clock >= clock);
}

/* A stream that only uses others' blocks has no cache that the default stream could be using. */
static tally_status cover_default_stream(th_pool *pool, const th_stream *stream, th_fence *fence) {
    fence->covers_default = false;
    if (!pool->options.follow_default_stream || stream->handle == NULL ||
        stream->own_lane == NULL) {
        return TALLY_OK;
    }
    bool is_capturing = false;
    TH_TRY(ask_if_capturing(pool, &(th_stream){0}, &is_capturing));
    if (is_capturing) {
        return TALLY_OK;
    }
    if (fence->default_event == NULL) {
        void *event = NULL;
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_create, &event));
        fence->default_event = event;
    }
    TH_TRY(TH_DRIVER_CALL(pool->driver, event_record, fence->default_event, NULL));
    fence->covers_default = true;
    return TALLY_OK;
}

tally_status th_stream_fence_now(th_pool *pool, th_stream *stream, uint64_t clock) {
    /* Whoever retires a stream vouches that the driver has all of its work. */
    clock = clock == UINT64_MAX ? clock : th_min(clock, pool->order.submitted);
    if (is_fenced(stream, clock)) {
        return TALLY_OK;
    }
    bool is_capturing = false;
    TH_TRY(ask_if_capturing(pool, stream, &is_capturing));
    if (is_capturing) {
        return TALLY_OK;
    }
    TH_TRY(th_stream_catch_up(pool, stream));
    TH_TRY(pool->order.spare_fences.first == NULL ? query_until(pool, stream, clock) : TALLY_OK);
    TH_TRY(pool->order.spare_fences.first == NULL ? make_spare(pool) : TALLY_OK);
    th_fence *fence = TH_LIST_FIRST(th_fence, &pool->order.spare_fences);
    TH_TRY(cover_default_stream(pool, stream, fence));
    TH_TRY(TH_DRIVER_CALL(pool->driver, event_record, fence->event, th_stream_handle(stream)));
    fence->clock = th_max(th_min(pool->order.clock, pool->order.submitted), clock);
    th_list_remove(&pool->order.spare_fences, &fence->link);
    th_list_append(&stream->fences, &fence->link);
    return TALLY_OK;
}

tally_status th_stream_fence(th_pool *pool, th_stream *stream, uint64_t clock) {
    return th_is_capturing(pool) ? TALLY_OK : th_stream_fence_now(pool, stream, clock);
}

tally_status th_stream_poll(th_pool *pool, th_stream *stream, uint64_t clock) {
    TH_TRY(th_stream_fence(pool, stream, clock));
    return query_until(pool, stream, clock);
}

/* The earliest event that covers the work up to `clock`, if there is one and it may be used. */
static const th_fence *covering_fence(const th_pool *pool, const th_stream *stream,
                                      uint64_t clock) {
    TH_LIST_EACH(th_fence, fence, &stream->fences) {
        if (fence->clock >= clock) {
            return th_is_capturing(pool) ? NULL : fence;
        }
    }
    return NULL;
}

tally_status th_stream_await(th_pool *pool, th_stream *stream, uint64_t clock) {
    TH_TRY(th_stream_poll(pool, stream, clock));
    const th_fence *fence = stream->done < clock ? covering_fence(pool, stream, clock) : NULL;
    return fence != NULL ? synchronize(pool, stream, fence) : TALLY_OK;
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
    const th_fence *fence = covering_fence(pool, earlier, clock);
    bool is_capturing = false;
    TH_TRY(ask_if_capturing(pool, stream, &is_capturing));
    if (fence == NULL || is_capturing) {
        return TALLY_ERROR_OUT_OF_MEMORY;
    }
    if (pool->driver->table.stream_wait != NULL) {
        tally_stream handle = th_stream_handle(stream);
        if (fence->covers_default) {
            TH_TRY(TH_DRIVER_CALL(pool->driver, stream_wait, handle, fence->default_event));
        }
        return TH_DRIVER_CALL(pool->driver, stream_wait, handle, fence->event);
    }
    return pool->options.host_wait ? synchronize(pool, earlier, fence) : TALLY_ERROR_OUT_OF_MEMORY;
}

void th_stream_forget(th_pool *pool, th_stream *stream) {
    advance(pool, stream, UINT64_MAX);
}

tally_status th_fences_destroy_spares(th_pool *pool) {
    TH_LIST_EACH(th_fence, fence, &pool->order.spare_fences) {
        if (fence->default_event != NULL) {
            TH_TRY(TH_DRIVER_CALL(pool->driver, event_destroy, fence->default_event));
            fence->default_event = NULL;
        }
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_destroy, fence->event));
        th_list_remove(&pool->order.spare_fences, &fence->link);
        free(fence);
    }
    return TALLY_OK;
}
