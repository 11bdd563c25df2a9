/* The loops that th_infer_steps found in a trace. Allocations are numbered from 1, in order, and
 * inherited blocks do not count. */
#ifndef TH_ANALYSIS_LOOPS_H
#define TH_ANALYSIS_LOOPS_H

#include "base/compiler.h"

enum { TH_MAX_OTHER_LOOPS = 3 };

typedef struct th_loop {
    const uint64_t *ends; /* an iteration ends just before each of these allocations */
    size_t count;
    uint32_t stack; /* of the allocation by which the iterations are counted */
    bool trains;    /* it runs a backward pass or an optimizer */
} th_loop;

/* What a repetition may be instead of whole iterations of the program. */
typedef enum th_doubt {
    TH_DOUBT_NONE,
    TH_DOUBT_LAYERS,
    TH_DOUBT_TOKENS,
    TH_DOUBT_MICRO_BATCHES,
    TH_DOUBT_PILED_PASSES, /* micro-batches without their backward passes */
    TH_DOUBT_LOADING
} th_doubt;

typedef struct th_loops {
    th_loop steps;                      /* empty unless the trace's anchor is set */
    th_loop others[TH_MAX_OTHER_LOOPS]; /* between the steps or after them */
    size_t other_count;
    bool has_calls;         /* the stacks show the program's own calls */
    bool ignores_marks;     /* the marks come from an optimizer that steps once for each weight */
    th_doubt doubt;         /* why a trace that repeats has no steps */
    bool has_unjudged_tail; /* memory rises long after the last step, in no loop that counts */
    const uint8_t *activities; /* by stack: bits of th_activity */
} th_loops;

#endif
