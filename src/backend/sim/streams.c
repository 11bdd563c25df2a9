/* Streams and events of the simulated device. Order is tracked with vector clocks. */
#include "backend/sim/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static uint64_t history_at(const th_sim_history *history, size_t position) {
    return position < history->count ? history->items[position] : 0;
}

static tally_status history_widen(th_sim_history *history, size_t count) {
    TH_TRY(TH_ARRAY_RESERVE(history, count));
    history->count = th_max(history->count, count);
    return TALLY_OK;
}

static tally_status history_join(th_sim_history *history, const th_sim_history *other) {
    TH_TRY(history_widen(history, other->count));
    for (size_t i = 0; i < other->count; i++)
        history->items[i] = th_max(history->items[i], other->items[i]);
    return TALLY_OK;
}

static bool is_done(const th_sim *sim, const th_sim_stream *stream, uint64_t time) {
    return time <= stream->waited_until || sim->now - time >= sim->options.lag;
}

static bool history_is_done(const th_sim *sim, const th_sim_history *history) {
    for (size_t i = 0; i < history->count; i++)
        if (!is_done(sim, &sim->streams.items[i], history->items[i]))
            return false;
    return true;
}

static void history_finish(th_sim *sim, const th_sim_history *history) {
    for (size_t i = 0; i < history->count; i++) {
        th_sim_stream *stream = &sim->streams.items[i];
        stream->waited_until = th_max(stream->waited_until, history->items[i]);
    }
}

static tally_status find_stream(th_sim *sim, tally_stream handle, size_t *position) {
    for (*position = 0; *position < sim->streams.count; ++*position)
        if (sim->streams.items[*position].handle == handle)
            return TALLY_OK;
    TH_TRY(TH_ARRAY_RESERVE(&sim->streams, sim->streams.count + 1));
    sim->streams.items[sim->streams.count++].handle = handle;
    return TALLY_OK;
}

static void retire_finished(const th_sim *sim, th_sim_stream *stream) {
    while (stream->first_running < stream->queue.count &&
           is_done(sim, stream, stream->queue.items[stream->first_running].time))
        stream->first_running++;
    if (stream->first_running * 2 > stream->queue.count) {
        stream->queue.count -= stream->first_running;
        memmove(stream->queue.items, stream->queue.items + stream->first_running,
                stream->queue.count * sizeof(th_sim_operation));
        stream->first_running = 0;
    }
}

/* Whether work of `stream` that is later than `after` and still running clashes with an access. */
static bool clashes(const th_sim *sim, th_sim_stream *stream, uint64_t after, th_span range,
                    bool writes) {
    retire_finished(sim, stream);
    for (size_t i = stream->queue.count; i-- > stream->first_running;) {
        const th_sim_operation *operation = &stream->queue.items[i];
        if (operation->time <= after)
            break;
        if ((writes || operation->writes) && th_span_overlaps(operation->range, range))
            return true;
    }
    return false;
}

bool th_sim_is_in_use(th_sim *sim, th_span range) {
    for (size_t i = 0; i < sim->streams.count; i++)
        if (clashes(sim, &sim->streams.items[i], 0, range, true))
            return true;
    return false;
}

static bool races_at(th_sim *sim, size_t position, th_span range, bool writes) {
    const th_sim_history *history = &sim->streams.items[position].history;
    for (size_t i = 0; i < sim->streams.count; i++)
        if (i != position &&
            clashes(sim, &sim->streams.items[i], history_at(history, i), range, writes))
            return true;
    return false;
}

/* The same bytes may be in use at another address of their extent. */
static bool races(th_sim *sim, size_t position, th_span range, bool writes) {
    if (sim->streams.count == 1)
        return false;
    TH_SPANS_EACH(th_sim_mapping, mapping, &sim->mappings, range) {
        const uint64_t start = th_max(range.address, mapping->span.address);
        const uint64_t size = th_min(th_span_end(&range), th_span_end(&mapping->span)) - start;
        TH_LIST_EACH(th_sim_mapping, alias, &mapping->extent->mappings) {
            const th_span there = {alias->span.address + (start - mapping->span.address), size};
            if (alias != mapping && races_at(sim, position, there, writes))
                return true;
        }
    }
    return races_at(sim, position, range, writes);
}

static tally_status launch(th_sim *sim, tally_stream handle, bool writes, th_span range) {
    size_t position = 0;
    TH_TRY(find_stream(sim, handle, &position));
    const char *broken = NULL;
    if (range.size > 0 && !th_sim_is_accessible(sim, range))
        broken = "not mapped";
    else if (range.size > 0 && races(sim, position, range, writes))
        broken = "a race with another stream";
    if (broken != NULL) {
        return th_sim_misuse(sim, "%s of %" PRIu64 " bytes at 0x%" PRIx64 ": %s",
                             writes ? "write" : "read", range.size, range.address, broken);
    }
    th_sim_stream *stream = &sim->streams.items[position];
    retire_finished(sim, stream);
    TH_TRY(history_widen(&stream->history, position + 1));
    TH_TRY(TH_ARRAY_RESERVE(&stream->queue, stream->queue.count + 1));
    stream->history.items[position] = ++sim->now;
    if (range.size > 0)
        stream->queue.items[stream->queue.count++] = (th_sim_operation){range, sim->now, writes};
    return TALLY_OK;
}

tally_status th_sim_launch(th_sim *sim, tally_stream stream, bool writes, th_span range) {
    th_lock_acquire(&sim->lock);
    const tally_status status = launch(sim, stream, writes, range);
    th_lock_release(&sim->lock);
    return status;
}

static tally_status order(th_sim *sim, tally_stream stream, tally_stream earlier) {
    size_t later_at = 0;
    size_t earlier_at = 0;
    TH_TRY(find_stream(sim, stream, &later_at));
    TH_TRY(find_stream(sim, earlier, &earlier_at));
    return history_join(&sim->streams.items[later_at].history,
                        &sim->streams.items[earlier_at].history);
}

tally_status th_sim_order(th_sim *sim, tally_stream stream, tally_stream earlier) {
    th_lock_acquire(&sim->lock);
    const tally_status status = order(sim, stream, earlier);
    th_lock_release(&sim->lock);
    return status;
}

tally_status th_sim_finish(th_sim *sim, tally_stream stream) {
    th_lock_acquire(&sim->lock);
    size_t position = 0;
    const tally_status status = find_stream(sim, stream, &position);
    if (status == TALLY_OK)
        history_finish(sim, &sim->streams.items[position].history);
    th_lock_release(&sim->lock);
    return status;
}

static tally_status find_event(th_sim *sim, void *handle, th_sim_event **event) {
    *event = (th_sim_event *)th_spans_find(&sim->events, th_address_of(handle));
    if (*event == NULL) {
        (void)th_sim_misuse(sim, "unknown event %p", handle);
        return TALLY_ERROR_DRIVER;
    }
    return TALLY_OK;
}

tally_status th_sim_event_create(th_sim *sim, void **handle) {
    const th_span name = {++sim->last_handle, 1};
    if (th_sim_record_add(&sim->events, sizeof(th_sim_event), name) == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    *handle = th_pointer_to(name.address);
    return TALLY_OK;
}

tally_status th_sim_event_destroy(th_sim *sim, void *handle) {
    th_sim_event *event = NULL;
    TH_TRY(find_event(sim, handle, &event));
    free(event->history.items);
    th_sim_record_drop(&sim->events, &event->span);
    return TALLY_OK;
}

tally_status th_sim_event_record(th_sim *sim, void *handle, tally_stream stream) {
    th_sim_event *event = NULL;
    size_t position = 0;
    TH_TRY(find_event(sim, handle, &event));
    TH_TRY(find_stream(sim, stream, &position));
    const th_sim_history *history = &sim->streams.items[position].history;
    TH_TRY(history_widen(&event->history, history->count));
    for (size_t i = 0; i < event->history.count; i++)
        event->history.items[i] = history_at(history, i);
    return TALLY_OK;
}

tally_status th_sim_event_query(th_sim *sim, void *handle, int32_t *done) {
    th_sim_event *event = NULL;
    TH_TRY(find_event(sim, handle, &event));
    *done = history_is_done(sim, &event->history);
    return TALLY_OK;
}

tally_status th_sim_event_synchronize(th_sim *sim, void *handle) {
    th_sim_event *event = NULL;
    TH_TRY(find_event(sim, handle, &event));
    sim->report.host_waits += !history_is_done(sim, &event->history);
    history_finish(sim, &event->history);
    return TALLY_OK;
}

tally_status th_sim_synchronize(th_sim *sim) {
    bool was_done = true;
    for (size_t i = 0; i < sim->streams.count; i++) {
        th_sim_stream *stream = &sim->streams.items[i];
        was_done &= is_done(sim, stream, history_at(&stream->history, i));
        stream->waited_until = history_at(&stream->history, i);
    }
    sim->report.host_waits += !was_done;
    return TALLY_OK;
}

tally_status th_sim_stream_wait(th_sim *sim, tally_stream stream, void *handle) {
    th_sim_event *event = NULL;
    size_t position = 0;
    TH_TRY(find_event(sim, handle, &event));
    TH_TRY(find_stream(sim, stream, &position));
    return history_join(&sim->streams.items[position].history, &event->history);
}

void th_sim_streams_destroy(th_sim *sim) {
    for (size_t i = 0; i < sim->streams.count; i++) {
        free(sim->streams.items[i].history.items);
        free(sim->streams.items[i].queue.items);
    }
    free(sim->streams.items);
    for (size_t i = 0; i < sim->events.count; i++)
        free(((th_sim_event *)sim->events.items[i])->history.items);
}
