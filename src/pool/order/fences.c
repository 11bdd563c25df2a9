#include "pool/order/fences.h"

#include "pool/core/unlocked.h"
#include "pool/order/capture.h"
#include "pool/order/streams.h"

#include <stdlib.h>

static void advance(th_pool *pool, th_stream *stream, uint64_t clock) {
    stream->done = th_max(stream->done, clock);
    TH_LIST_EACH(th_fence, fence, &stream->fences) {
        if (fence->clock > clock)
            break;
        th_list_remove(&stream->fences, &fence->link);
        th_list_append(&pool->order.spare_fences, &fence->link);
    }
}

static tally_status query_until(th_pool *pool, th_stream *stream, uint64_t clock) {
    while (stream->done < clock && stream->fences.first != NULL && !th_is_capturing(pool)) {
        const th_fence *oldest = TH_LIST_FIRST(th_fence, &stream->fences);
        int32_t is_done = 0;
        TH_TRY(TH_DRIVER_CALL(pool->driver, event_query, oldest->event, &is_done));
        if (is_done && oldest->covers_default)
            TH_TRY(TH_DRIVER_CALL(pool->driver, event_query, oldest->default_event, &is_done));
        if (!is_done)
            break;
        advance(pool, stream, oldest->clock);
    }
    return TALLY_OK;
}

static th_fence *find_spare(const th_pool *pool) {
    TH_LIST_EACH(th_fence, fence, &pool->order.spare_fences)
        if (fence->waiters == 0)
            return fence;
    return NULL;
}

static tally_status make_spare(th_pool *pool) {
    th_fence *fence = calloc(1, sizeof *fence);
    if (fence == NULL)
        return th_fail_host_memory();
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

static tally_status synchronize(th_pool *pool, th_stream *stream, th_fence *fence) {

    fence->waiters++;
    stream->references++;
    tally_status status =
        TH_UNLOCKED(pool, TH_DRIVER_CALL(pool->driver, event_synchronize, fence->event));
    const bool is_cut_short = fence->covers_default && th_is_capturing(pool);
    if (status == TALLY_OK && fence->covers_default && !is_cut_short) {
        status = TH_UNLOCKED(pool,
                             TH_DRIVER_CALL(pool->driver, event_synchronize, fence->default_event));
    }
    stream->references--;
    fence->waiters--;
    if (status == TALLY_OK && !is_cut_short)
        advance(pool, stream, fence->clock);
    return status;
}

/* Gives the newest event that a former owner of the stream's handle may still be running. */
static tally_status find_predecessor(th_pool *pool, th_stream *stream, const th_fence **newest) {
    *newest = NULL;
    if (!pool->options.record_at_free || stream->thread != 0)
        return TALLY_OK;
    TH_TRY(query_until(pool, stream, UINT64_MAX));
    bool is_capturing = false;
    TH_TRY(stream->fences.last != NULL ? ask_if_capturing(pool, stream, &is_capturing) : TALLY_OK);
    *newest = is_capturing ? NULL : TH_LIST_ITEM(th_fence, stream->fences.last);
    return TALLY_OK;
}

static tally_status catch_up_on_device(th_pool *pool, th_stream *stream) {
    const th_fence *newest = NULL;
    TH_TRY(pool->driver->table.stream_wait != NULL ? find_predecessor(pool, stream, &newest)
                                                   : TALLY_OK);
    return newest != NULL ? TH_DRIVER_CALL(pool->driver, stream_wait, stream->handle, newest->event)
                          : TALLY_OK;
}

tally_status th_stream_catch_up(th_pool *pool, tally_stream handle) {
    th_stream *stream = pool->options.record_at_free ? th_stream_find(pool, handle) : NULL;
    if (stream == NULL || th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS))
        return TALLY_OK;
    if (pool->driver->table.stream_wait != NULL)
        return catch_up_on_device(pool, stream);
    const th_fence *newest = NULL;
    TH_TRY(find_predecessor(pool, stream, &newest));
    TH_TRY(newest != NULL ? th_check_may_wait(pool) : TALLY_OK);
    return newest != NULL ? th_stream_await(pool, stream, newest->clock) : TALLY_OK;
}

static bool is_fenced(const th_stream *stream, uint64_t clock) {
    const th_fence *newest = TH_LIST_ITEM(th_fence, stream->fences.last);
    return stream->done >= clock || (newest != NULL && newest->clock >= clock);
}

/* Records the default stream's work too, if the options say that it may use this stream's blocks. A
 * stream without a lane has no blocks. */
static tally_status cover_default_stream(th_pool *pool, const th_stream *stream, th_fence *fence) {
    fence->covers_default = false;
    const th_pool_options *options = &pool->options;
    const bool follows =
        options->follow_default_stream || (options->undeclared_uses && options->trust_declarations);
    if (!follows || stream->handle == NULL || stream->own_lane == NULL)
        return TALLY_OK;
    bool is_capturing = false;
    TH_TRY(ask_if_capturing(pool, &(th_stream){0}, &is_capturing));
    if (is_capturing)
        return TALLY_OK;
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
    if (stream->state == TH_STREAM_DEVICE || is_fenced(stream, clock))
        return TALLY_OK;
    bool is_capturing = false;
    TH_TRY(ask_if_capturing(pool, stream, &is_capturing));
    if (is_capturing)
        return TALLY_OK;
    TH_TRY(catch_up_on_device(pool, stream));
    TH_TRY(find_spare(pool) == NULL ? query_until(pool, stream, clock) : TALLY_OK);
    TH_TRY(find_spare(pool) == NULL ? make_spare(pool) : TALLY_OK);
    th_fence *fence = find_spare(pool);
    TH_TRY(cover_default_stream(pool, stream, fence));
    TH_TRY(TH_DRIVER_CALL(pool->driver, event_record, fence->event, th_stream_handle(stream)));
    fence->clock = th_max(th_clock_submitted(pool), clock);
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
static th_fence *covering_fence(const th_pool *pool, const th_stream *stream, uint64_t clock) {
    TH_LIST_EACH(th_fence, fence, &stream->fences)
        if (fence->clock >= clock)
            return th_is_capturing(pool) ? NULL : fence;
    return NULL;
}

tally_status th_stream_await(th_pool *pool, th_stream *stream, uint64_t clock) {
    TH_TRY(th_stream_poll(pool, stream, clock));
    /* Only a device-side wait orders the events of a handle that has been recycled. */
    const bool are_ordered =
        !pool->options.record_at_free || pool->driver->table.stream_wait != NULL;
    th_fence *fence = NULL;
    while (stream->done < clock && (fence = covering_fence(pool, stream, clock)) != NULL) {
        TH_TRY(synchronize(pool, stream,
                           are_ordered ? fence : TH_LIST_FIRST(th_fence, &stream->fences)));
    }
    return TALLY_OK;
}

tally_status th_stream_can_follow(th_pool *pool, const th_stream *stream, th_stream *earlier,
                                  uint64_t clock, bool *can) {
    *can = false;
    if (pool->driver->table.stream_wait == NULL)
        return TALLY_OK;
    TH_TRY(th_stream_fence(pool, earlier, clock));
    bool is_out_of_reach = covering_fence(pool, earlier, clock) == NULL;
    TH_TRY(is_out_of_reach ? TALLY_OK : ask_if_capturing(pool, stream, &is_out_of_reach));
    *can = !is_out_of_reach || earlier->done >= clock;
    return TALLY_OK;
}

tally_status th_stream_follow(th_pool *pool, const th_stream *stream, const th_stream *earlier,
                              uint64_t clock) {
    const th_fence *fence = covering_fence(pool, earlier, clock);
    if (fence == NULL)
        return TALLY_ERROR_OUT_OF_MEMORY; /* a capture has just begun */
    tally_stream handle = th_stream_handle(stream);
    if (fence->covers_default)
        TH_TRY(TH_DRIVER_CALL(pool->driver, stream_wait, handle, fence->default_event));
    return TH_DRIVER_CALL(pool->driver, stream_wait, handle, fence->event);
}

void th_stream_forget(th_pool *pool, th_stream *stream) {
    advance(pool, stream, UINT64_MAX);
}

tally_status th_fences_destroy_spares(th_pool *pool) {
    TH_LIST_EACH(th_fence, fence, &pool->order.spare_fences) {
        if (fence->waiters > 0)
            continue;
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
