#include "analysis/model/trace.h"

#include "analysis/support/key_map.h"
#include "base/size_text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

size_t th_trace_add_block(th_trace *trace, th_trace_block block) {
    TH_APPEND(trace->blocks, block);
    return trace->blocks.count - 1;
}

void th_trace_add_event(th_trace *trace, th_event_kind kind, size_t block, uint64_t origin) {
    th_trace_event event = {kind, block, origin};
    TH_APPEND(trace->events, event);
}

void th_trace_warn(th_trace *trace, const char *format, ...) {
    th_message warning;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(warning.text, sizeof warning.text, format, arguments);
    va_end(arguments);
    TH_APPEND(trace->warnings, warning);
}

static size_t count_streams(const th_trace *trace) {
    th_key_map streams = {0};
    for (size_t i = 0; i < trace->blocks.count; i++)
        th_key_map_set(&streams, trace->blocks.items[i].stream, i);
    size_t count = streams.count;
    th_key_map_release(&streams);
    return count;
}

static void check_recording(th_trace *trace) {
    th_recording *recording = &trace->recording;
    if (!recording->is_known || recording->peak_committed_bytes >= trace->peak_requested_bytes)
        return;
    recording->is_known = false;
    th_trace_warn(trace,
                  "the snapshot contradicts itself: its blocks reach %s, but its segments only %s; "
                  "what the recorded allocator held is unknown",
                  TH_SIZE(trace->peak_requested_bytes), TH_SIZE(recording->peak_committed_bytes));
}

bool th_trace_measure(th_trace *trace, th_message *error) {
    uint64_t requested = 0;
    for (size_t i = 0; i < trace->events.count; i++) {
        const th_trace_event *event = &trace->events.items[i];
        uint64_t size = trace->blocks.items[event->block].size;
        if (event->kind == TH_EVENT_FREE) {
            requested -= size;
            continue;
        }
        if (size > TH_TRACE_MAX_BYTES - requested)
            return th_refuse(error, "%s: the live blocks exceed the limit of %s",
                             th_trace_locate(trace, event).text, TH_SIZE(TH_TRACE_MAX_BYTES));
        requested += size;
        trace->peak_requested_bytes = th_max(trace->peak_requested_bytes, requested);
        trace->inherited_count += event->kind == TH_EVENT_INHERIT;
    }
    trace->stream_count = count_streams(trace);
    check_recording(trace);
    return true;
}

th_message th_trace_locate(const th_trace *trace, const th_trace_event *event) {
    th_message place;
    if (event->kind == TH_EVENT_INHERIT)
        (void)snprintf(place.text, sizeof place.text,
                       "the block at 0x%" PRIx64 " from before the history",
                       trace->blocks.items[event->block].address);
    else if (trace->format == TH_FORMAT_LIFETIMES)
        (void)snprintf(place.text, sizeof place.text, "line %" PRIu64, event->origin);
    else
        (void)snprintf(place.text, sizeof place.text, "device_traces[%" PRIu64 "][%" PRIu64 "]",
                       trace->device, event->origin);
    return place;
}

bool th_recording_is_comparable(const th_recording *recording) {
    return recording->cached_at_start_bytes <= recording->peak_committed_bytes / 100;
}

void th_trace_release(th_trace *trace) {
    free(trace->blocks.items);
    free(trace->events.items);
    free(trace->warnings.items);
    *trace = (th_trace){0};
}
