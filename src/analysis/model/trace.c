#include "analysis/model/trace.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

size_t th_trace_add_block(th_trace *trace, th_trace_block block) {
    TH_APPEND(trace->blocks, block);
    return trace->blocks.count - 1;
}

void th_trace_add_event(th_trace *trace, th_trace_event event) {
    TH_APPEND(trace->events, event);
}

size_t th_trace_add(th_trace *trace, th_trace_event event, th_trace_block block) {
    event.block = th_trace_add_block(trace, block);
    th_trace_add_event(trace, event);
    return event.block;
}

void th_trace_warn(th_trace *trace, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    TH_APPEND(trace->warnings, th_message_from(format, arguments));
    va_end(arguments);
}

void th_trace_add_limit(th_trace *trace, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    TH_APPEND(trace->limits, th_message_from(format, arguments));
    va_end(arguments);
}

tally_oom th_bare_oom(uint64_t request) {
    return (tally_oom){.struct_size = sizeof(tally_oom),
                       .request_bytes = (int64_t)request,
                       .allocated_bytes = TALLY_UNSET,
                       .pending_bytes = TALLY_UNSET,
                       .cached_bytes = TALLY_UNSET,
                       .committed_bytes = TALLY_UNSET,
                       .largest_free_bytes = TALLY_UNSET,
                       .limit_bytes = TALLY_UNSET,
                       .device_free_bytes = TALLY_UNSET,
                       .device_total_bytes = TALLY_UNSET};
}

int64_t th_oom_verdict_named(const char *name) {
    int64_t verdict = TALLY_OOM_NO_ADDRESSES;
    while (verdict && strcmp(tally_oom_verdict_name(verdict), name) != 0)
        verdict--;
    return verdict;
}

th_message th_trace_locate(const th_trace *trace, const th_trace_event *event) {
    if (event->kind == TH_EVENT_INHERIT && trace->source)
        return th_message_of("a block from before the history");
    if (event->kind == TH_EVENT_INHERIT)
        return th_message_of("the block at 0x%" PRIx64 " from before the history",
                             trace->blocks.items[event->block].address);
    /* Of a snapshot's devices, only pinned memory has a name. */
    if (trace->format == TH_FORMAT_SNAPSHOT && trace->device_name)
        return th_message_of("host_traces[%" PRIu64 "]", event->origin);
    if (trace->format == TH_FORMAT_SNAPSHOT)
        return th_message_of("device_traces[%" PRIu64 "][%" PRIu64 "]", trace->device,
                             event->origin);
    if (trace->format == TH_FORMAT_PROFILER)
        return th_message_of("traceEvents[%" PRIu64 "]", event->origin);
    return th_message_of("%s %" PRIu64, trace->format == TH_FORMAT_TALLYHEAP ? "record" : "line",
                         event->origin);
}

th_message th_trace_describe(const th_trace *trace) {
    static const char *const formats[] = {[TH_FORMAT_SNAPSHOT] = "PyTorch snapshot",
                                          [TH_FORMAT_MEMSCOPE] = "msMemScope dump",
                                          [TH_FORMAT_TALLYHEAP] = "tallyheap trace",
                                          [TH_FORMAT_PROFILER] = "torch.profiler trace",
                                          [TH_FORMAT_NPU_OPERATORS] = "torch_npu operator memory",
                                          [TH_FORMAT_NPU_RECORD] = "torch_npu memory record"};
    const char *name = th_names_text(&trace->names, trace->device_name);
    if (trace->format == TH_FORMAT_LIFETIMES)
        return th_message_of("Lifetimes");
    if (trace->is_observed)
        return th_message_of("%s, %s, on %s allocator", formats[trace->format],
                             TH_EXCERPT(th_slice_of(name)),
                             trace->has_other_allocator ? "the program's own" : "PyTorch's");
    if (*name)
        return th_message_of("%s, %s", formats[trace->format], TH_EXCERPT(th_slice_of(name)));
    return th_message_of("%s, device %" PRIu64, formats[trace->format], trace->device);
}

bool th_recording_is_comparable(const th_recording *recording) {
    return recording->cached_at_start_bytes <= recording->peak_committed_bytes / 100;
}

void th_trace_drop_events(th_trace *trace) {
    if (trace->source)
        trace->source->close(trace->source);
    trace->source = NULL;
    TH_DISCARD(trace->blocks);
    TH_DISCARD(trace->events);
}

void th_trace_release(th_trace *trace) {
    th_trace_drop_events(trace);
    th_names_release(&trace->names);
    free(trace->warnings.items);
    free(trace->limits.items);
    free(trace->keepers.items);
    *trace = (th_trace){0};
}
