/* The operators, Python calls and annotations of a torch.profiler trace. Memory events have no
 * stack of their own: it follows from the spans that are open on their thread. */
#ifndef TH_ANALYSIS_PROFILER_SPANS_H
#define TH_ANALYSIS_PROFILER_SPANS_H

#include "analysis/read/changes.h"

typedef enum th_profiler_span_kind {
    TH_SPAN_OPERATOR,
    TH_SPAN_ANNOTATION,
    TH_SPAN_PYTHON,
    TH_SPAN_CHANGE /* a memory event: an instant, which asks for a stack */
} th_profiler_span_kind;

typedef struct th_profiler_span {
    th_profiler_span_kind kind;
    uint64_t thread, start_ns, end_ns;
    size_t number;  /* a memory event's among the changes, and any other span's in the file */
    uint32_t name;  /* a text */
    uint32_t stack; /* which old releases give with an operator */
    th_trace_frame call_from; /* the file and line, which new releases give with a Python call */
} th_profiler_span;

typedef TH_ARRAY(th_profiler_span) th_profiler_spans;

/* Gives the memory events their stack, module and phase, and adds the ends of steps. */
void th_apply_spans(th_profiler_spans *spans, th_changes *changes, th_trace_names *names);

#endif
