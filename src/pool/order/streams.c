#include "pool/order/streams.h"

#include "pool/order/fences.h"

#include <stdlib.h>

uint64_t th_thread_serial(void) {
    static _Atomic uint64_t threads_seen;
    static _Thread_local uint64_t serial;
    if (serial == 0)
        serial = atomic_fetch_add(&threads_seen, 1) + 1;
    return serial;
}

/* Another thread's own stream cannot be named, but the default stream is ordered with it. */
tally_stream th_stream_handle(const th_stream *stream) {
    return stream->thread == 0 || stream->thread == th_thread_serial() ? stream->handle : NULL;
}

static tally_stream own_handle(const th_pool *pool, tally_stream handle) {
    return th_pointer_to(th_address_of(handle) & pool->stream_mask);
}

static uint64_t owning_thread(const th_pool *pool, tally_stream handle) {
    return handle != NULL && handle == pool->driver->table.per_thread_stream ? th_thread_serial()
                                                                             : 0;
}

th_stream *th_stream_find(const th_pool *pool, tally_stream handle) {
    TH_ASSERT_LOCKED(pool);
    handle = own_handle(pool, handle);
    const uint64_t thread = owning_thread(pool, handle);
    return thread == 0 ? th_stream_look_up(pool, th_address_of(handle))
                       : (th_stream *)*th_lookup_slot(&pool->order.per_thread_streams, thread);
}

static th_lookup *table_of(th_pool *pool, const th_stream *stream) {
    return stream->thread == 0 ? &pool->order.open_streams : &pool->order.per_thread_streams;
}

void th_stream_close(th_pool *pool, th_stream *stream, th_stream_state state) {
    th_entry **slot = th_lookup_slot(table_of(pool, stream), stream->entry.key);
    if (*slot == &stream->entry)
        th_lookup_remove(table_of(pool, stream), slot);
    stream->state = state;
}

void th_streams_drop_unused(th_pool *pool) {
    enum { LOOKS_PER_NEW_STREAM = 8 };
    uint64_t kept = 0;
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        kept += stream->references > 0;
        if (stream->references == 0) {
            th_stream_close(pool, stream, TH_STREAM_RETIRED);
            th_stream_forget(pool, stream);
            th_list_remove(&pool->order.streams, &stream->link);
            free(stream);
        }
    }
    pool->order.streams_until_sweep = kept / LOOKS_PER_NEW_STREAM;
}

static tally_status add_stream(th_pool *pool, th_stream record, th_stream **stream) {
    if (pool->order.streams_until_sweep == 0)
        th_streams_drop_unused(pool);
    else
        pool->order.streams_until_sweep--;
    TH_TRY(th_lookup_reserve(table_of(pool, &record)));
    *stream = malloc(sizeof **stream);
    if (*stream == NULL)
        return th_fail_host_memory();
    **stream = record;
    if (record.state == TH_STREAM_OPEN) {
        (*stream)->entry.key = record.thread != 0 ? record.thread : th_address_of(record.handle);
        th_lookup_insert(table_of(pool, &record), &(*stream)->entry);
    }
    th_list_append(&pool->order.streams, &(*stream)->link);
    return TALLY_OK;
}

tally_status th_stream_open(th_pool *pool, tally_stream handle, th_stream **stream) {
    *stream = th_stream_find(pool, handle);
    if (*stream != NULL)
        return TALLY_OK;
    handle = own_handle(pool, handle);
    const bool has_events = th_driver_has_events(pool->driver);
    if (handle != NULL && !has_events) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "%s has no events, so it takes only the default stream", pool->driver->name);
    }
    const th_stream record = {.handle = handle,
                              .thread = owning_thread(pool, handle),
                              .done = has_events ? pool->order.clock : UINT64_MAX};
    return add_stream(pool, record, stream);
}

tally_status th_stream_open_host(th_pool *pool, th_stream **host) {
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        if (stream->state == TH_STREAM_HOST) {
            *host = stream;
            return TALLY_OK;
        }
    }
    return add_stream(pool, (th_stream){.state = TH_STREAM_HOST, .done = UINT64_MAX}, host);
}

tally_status th_order_init(th_pool *pool) {
    pool->order.submitted = UINT64_MAX;
    pool->order.whole_device.state = TH_STREAM_DEVICE;
    TH_TRY(th_lookup_init(&pool->order.per_thread_streams));
    return th_lookup_init(&pool->order.open_streams);
}
