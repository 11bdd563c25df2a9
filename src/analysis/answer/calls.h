/* The tree of a program's calls, and how often its allocations came back to each.
 *
 * A call is visited when an allocation lies within it and the thread's previous one did not. So a
 * line in the body of a loop has one visit for each iteration, however much it allocates. */
#ifndef TH_ANALYSIS_CALLS_H
#define TH_ANALYSIS_CALLS_H

#include "analysis/answer/signs.h"
#include "analysis/model/trace.h"

/* A line of a function, or the whole of one that starts a thread or a pass. Call 0 is none. */
typedef struct th_call_node {
    uint32_t parent, depth, frame;
    uint32_t thread;  /* the outermost call */
    uint32_t current; /* of a thread: the call of its latest allocation */
    uint32_t first_child, sibling;
    uint8_t activities;
    bool is_python, is_entry, is_aside;
    uint64_t entered;             /* the allocation that began the latest visit */
    uint64_t visits, first, last; /* and those that began the first and the last */
    uint64_t runs, latest_run;    /* in how many marked steps it was visited */
    uint64_t own_allocs, allocs;  /* without and with those of its children */
} th_call_node;

typedef struct th_calls {
    const th_trace *trace;
    th_signs *signs;            /* by frame */
    TH_ARRAY(th_call_node) all; /* each after its parent */
    uint32_t *of_stack;         /* 0 where the stack says nothing of the program's loops */
    uint8_t *activities;        /* by stack */
    uint8_t all_activities;
    TH_ARRAY(uint64_t) marks; /* the allocation after each marked step */
    uint64_t last_level;      /* the requested bytes at the last allocation */
    bool has_calls;
    bool has_recurrence; /* a stack is in one of torch.nn's recurrent modules */
} th_calls;

/* Walks the trace. */
th_calls th_count_calls(const th_trace *trace);
/* For later walks: keeps `entered` up to date. Allocation 1 starts afresh. */
void th_calls_follow(th_calls *calls, uint32_t stack, uint64_t allocation);
/* True for a line that lies in no pass, and for a whole pass. Only their visits can be
 * iterations. */
bool th_call_is_outer(const th_calls *calls, uint32_t call);

/* Where a model's calls first divide: at the lines of its own forward(), or the modules of a
 * Sequential. */
typedef struct th_fork {
    uint32_t rarest; /* 0 if they never divide */
    size_t branches;
    bool is_own_forward, is_sequence;
} th_fork;

th_fork th_find_fork(const th_calls *calls, uint32_t entry);
void th_calls_release(th_calls *calls);

#endif
