#include "analysis/read/profiler_spans.h"

#include "analysis/read/frame_text.h"

#define PROFILER_STEP TH_SLICE("ProfilerStep#")
#define OPTIMIZER_STEP TH_SLICE("Optimizer.step#")

/* Bounds the work where a file's spans overlap without nesting. */
enum { MOST_SURVIVORS = 64 };

/* What holds for an allocation within a span. */
typedef struct context {
    const th_profiler_span *span;
    uint64_t end_ns; /* of that span or one around it, whichever ends first */
    uint32_t stack, module;
    th_phase phase;
    bool is_in_python, is_in_aten;
} context;

typedef TH_ARRAY(context) contexts;

/* Outer spans first. Old releases count whole microseconds, so ties are common. */
static int by_start(const void *left, const void *right) {
    const th_profiler_span *a = left, *b = right;
    if (a->thread != b->thread)
        return TH_COMPARE(a->thread, b->thread);
    if (a->start_ns != b->start_ns)
        return TH_COMPARE(a->start_ns, b->start_ns);
    if (a->end_ns != b->end_ns)
        return TH_COMPARE(b->end_ns, a->end_ns);
    return a->kind != b->kind ? TH_COMPARE(a->kind, b->kind) : TH_COMPARE(a->number, b->number);
}

static void call(context *c, th_trace_names *names, th_trace_frame frame) {
    c->stack = th_names_add_call(names, c->stack, th_names_add_frame(names, frame));
}

/* A Python span is named after the line where its function starts. Each call that it makes names
 * the line that is running, which replaces that. */
static void move_to_line(context *c, th_trace_names *names, th_trace_frame place) {
    if (!c->stack || !place.line)
        return;
    th_stack top = th_names_stack(names, c->stack);
    th_trace_frame frame = names->frames.items[top.frame];
    if (frame.file != place.file)
        return;
    frame.line = place.line;
    c->stack = top.callers;
    call(c, names, frame);
}

static void enter_python(context *c, th_trace_names *names, const th_profiler_span *span,
                         th_slice name) {
    move_to_line(c, names, span->call_from);
    c->is_in_python = true;
    if (th_slice_skip(&name, TH_SLICE("nn.Module: "))) {
        th_message path = th_message_of("%s%s%s", th_names_text(names, c->module),
                                        c->module ? "." : "", name.data);
        c->module = th_names_add_text(names, th_slice_of(path.text));
        c->phase = c->phase == TH_PHASE_BACKWARD ? c->phase : TH_PHASE_FORWARD;
    } else if (!th_slice_starts(name, TH_SLICE("<built-in "))) {
        call(c, names, th_read_frame_text(names, name));
        c->is_in_aten = false;
    }
}

/* Of nested ATen operators the outermost is the one that the user knows. */
static void enter_operator(context *c, th_trace_names *names, const th_profiler_span *span,
                           th_slice name) {
    bool is_aten = th_slice_starts(name, TH_SLICE("aten::"));
    if (c->is_in_aten)
        return;
    c->is_in_aten = is_aten;
    c->stack = span->stack ? span->stack : c->stack;
    if (th_slice_starts(name, TH_SLICE("autograd::engine::evaluate_function"))) {
        c->phase = TH_PHASE_BACKWARD;
    } else if (!is_aten && th_slice_has(name, "Backward")) {
        /* The node gets the name that it has in a snapshot's native frames. */
        th_message node = th_message_of("torch::autograd::generated::%s", name.data);
        call(c, names,
             (th_trace_frame){.function = th_names_add_text(names, th_slice_of(node.text))});
        c->phase = TH_PHASE_BACKWARD;
    } else {
        call(c, names, (th_trace_frame){.function = span->name});
    }
}

static void enter(context *c, th_trace_names *names, const th_profiler_span *span) {
    th_slice name = th_slice_of(th_names_text(names, span->name));
    c->end_ns = c->span ? th_min(c->end_ns, span->end_ns) : span->end_ns;
    c->span = span;
    if (th_slice_starts(name, OPTIMIZER_STEP))
        c->phase = TH_PHASE_OPTIMIZER;
    if (th_slice_starts(name, PROFILER_STEP))
        return;
    if (span->kind == TH_SPAN_PYTHON)
        enter_python(c, names, span, name);
    else if (span->kind == TH_SPAN_OPERATOR || !c->is_in_python)
        enter_operator(c, names, span, name);
}

static context innermost(const contexts *open) {
    return open->count ? open->items[open->count - 1] : (context){0};
}

static void open_span(contexts *open, th_trace_names *names, const th_profiler_span *span) {
    context c = innermost(open);
    enter(&c, names, span);
    TH_APPEND(*open, c);
}

/* Spans do not always nest: an annotation starts within one Python call and ends within another.
 * Those that outlive a span around them are opened again without it. */
static void close_spans_before(contexts *open, th_trace_names *names, uint64_t time_ns) {
    const th_profiler_span *survivors[MOST_SURVIVORS];
    size_t count = 0;
    for (; open->count && innermost(open).end_ns < time_ns; open->count--)
        if (innermost(open).span->end_ns >= time_ns && count < MOST_SURVIVORS)
            survivors[count++] = innermost(open).span;
    while (count)
        open_span(open, names, survivors[--count]);
}

static void give_stacks(const th_profiler_spans *spans, th_changes *changes,
                        th_trace_names *names) {
    contexts open = {0};
    for (size_t i = 0; i < spans->count; i++) {
        const th_profiler_span *span = &spans->items[i];
        if (i && span->thread != span[-1].thread)
            open.count = 0;
        /* A memory event at the very end of a span lies within it, but a span that starts there
         * does not. */
        close_spans_before(&open, names, span->start_ns + (span->end_ns > span->start_ns));
        if (span->kind == TH_SPAN_CHANGE) {
            context c = innermost(&open);
            th_trace_block *block = &changes->items[span->number].block;
            block->stack = c.stack;
            block->module = c.module;
            block->phase = (uint8_t)c.phase;
        } else {
            open_span(&open, names, span);
        }
    }
    free(open.items);
}

/* False if there is no such span. With several optimizers in a loop, only one of them counts. */
static bool end_steps(const th_profiler_spans *spans, th_changes *changes,
                      const th_trace_names *names, th_slice prefix, bool is_numbered) {
    uint32_t chosen = 0;
    for (size_t i = 0; i < spans->count; i++) {
        const th_profiler_span *span = &spans->items[i];
        if (!th_slice_starts(th_slice_of(th_names_text(names, span->name)), prefix) ||
            (chosen && span->name != chosen && !is_numbered))
            continue;
        chosen = span->name;
        th_add_change(changes, (th_change){.event = {TH_EVENT_STEP, 0, span->number, span->end_ns},
                                           .allocated = TALLY_UNSET,
                                           .reserved = TALLY_UNSET});
    }
    return chosen != 0;
}

void th_apply_spans(th_profiler_spans *spans, th_changes *changes, th_trace_names *names) {
    th_sort(spans->items, spans->count, sizeof *spans->items, by_start);
    give_stacks(spans, changes, names);
    if (!end_steps(spans, changes, names, PROFILER_STEP, true))
        end_steps(spans, changes, names, OPTIMIZER_STEP, false);
}
