/* The first walk over a trace, which finds its totals and the moments that later walks stop at. */
#include "analysis/model/walk.h"

#include "base/size_text.h"

typedef struct meter {
    th_trace *trace;
    th_key_map streams;
    uint64_t last_stream;
} meter;

static void count_block(meter *m, const th_walk *walk) {
    th_trace *trace = m->trace;
    const th_trace_block *block = &walk->block;
    if (walk->event.kind == TH_EVENT_INHERIT)
        trace->inherited_count++;
    else
        trace->alloc_count++;
    trace->last_alloc_position = walk->position;
    trace->allocs_after_oom += trace->oom_count > 0;
    trace->has_stacks |= block->stack != 0;
    trace->has_tags |= block->tag != 0;
    trace->has_kinds |= block->kind != TH_KIND_UNKNOWN;
    trace->has_times |= walk->event.time_ns != 0;
    if (!m->streams.count || block->stream != m->last_stream)
        th_key_map_set(&m->streams, m->last_stream = block->stream, 0);
    if (walk->levels.requested > trace->peak_requested_bytes) {
        trace->peak_requested_bytes = walk->levels.requested;
        trace->peak_position = walk->position;
    }
}

/* Readers state the committed bytes at the start before they give the inherited blocks. */
static void count_event(meter *m, const th_walk *walk) {
    th_trace *trace = m->trace;
    th_recording *recording = &trace->recording;
    const th_levels *levels = &walk->levels;
    th_event_kind kind = walk->event.kind;
    if (th_event_allocates(kind))
        count_block(m, walk);
    if (kind == TH_EVENT_INHERIT && !trace->alloc_count)
        trace->start_position = walk->position;
    /* A block is often labelled just after its allocation, and the peak should know that. */
    if ((kind == TH_EVENT_TAG || kind == TH_EVENT_KIND) &&
        walk->position == trace->peak_position + 1)
        trace->peak_position++;
    /* In a state without history the pending blocks are marked last, and the peak includes that. */
    if (kind == TH_EVENT_RETIRE && !trace->alloc_count &&
        walk->position == trace->peak_position + 1)
        trace->peak_position++;
    trace->has_tags |= kind == TH_EVENT_TAG;
    trace->has_kinds |= kind == TH_EVENT_KIND;
    trace->free_count += kind == TH_EVENT_FREE;
    if (kind == TH_EVENT_OOM) {
        trace->oom_count++;
        trace->last_oom_position = walk->position;
        trace->last_oom_stack = walk->block.stack;
        trace->allocs_after_oom = 0;
    }
    if (kind == TH_EVENT_INHERIT || (kind == TH_EVENT_COMMITTED && !recording->is_known))
        recording->cached_at_start_bytes =
            levels->committed - th_min(levels->committed, levels->requested);
    recording->is_known |= kind == TH_EVENT_COMMITTED;
    recording->peak_committed_bytes = th_max(recording->peak_committed_bytes, levels->committed);
}

static void check_recording(th_trace *trace) {
    th_recording *recording = &trace->recording;
    /* A recording from the start commits memory for its first block, which is no earlier cache. */
    if (trace->format == TH_FORMAT_TALLYHEAP && !trace->has_earlier_memory)
        recording->cached_at_start_bytes = 0;
    if (!recording->is_known || recording->peak_committed_bytes >= trace->peak_requested_bytes)
        return;
    recording->is_known = false;
    if (trace->loops) /* this is not the first measuring */
        return;
    th_trace_warn(trace,
                  "the %s contradicts itself: its blocks reach %s, but its segments only %s; "
                  "what the recorded allocator held is unknown",
                  trace->format == TH_FORMAT_SNAPSHOT ? "snapshot" : "file",
                  TH_SIZE(trace->peak_requested_bytes), TH_SIZE(recording->peak_committed_bytes));
}

bool th_trace_measure(th_trace *trace, th_message *error) {
    meter m = {.trace = trace};
    trace->recording = (th_recording){0};
    trace->peak_requested_bytes = trace->inherited_count = trace->oom_count = 0;
    trace->alloc_count = trace->free_count = 0;
    bool fits = true;
    th_walk walk = th_walk_start(trace, "Measuring");
    while (fits && th_walk_advance(&walk)) {
        count_event(&m, &walk);
        if (walk.levels.requested > TH_TRACE_MAX_BYTES)
            fits = th_refuse(error, "%s: the live blocks exceed the limit of %s",
                             th_trace_locate(trace, &walk.event).text, TH_SIZE(TH_TRACE_MAX_BYTES));
    }
    trace->end_position = walk.position;
    trace->step_count = walk.steps_done;
    trace->stream_count = m.streams.count;
    th_walk_release(&walk);
    th_key_map_release(&m.streams);
    check_recording(trace);
    return fits;
}
