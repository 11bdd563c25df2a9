/* One pass over a trace, with the state that its events add up to. It needs memory for the live
 * blocks, and not for the events. A trace has one walk at a time, as in:
 *
 * for (th_walk walk = th_walk_start(trace, "Counting"); th_walk_next(&walk);) */
#ifndef TH_ANALYSIS_WALK_H
#define TH_ANALYSIS_WALK_H

#include "analysis/model/ranges.h"
#include "analysis/model/trace.h"

typedef struct th_levels {
    uint64_t requested;
    uint64_t retired;  /* the part of requested that is pending */
    uint64_t rounding; /* of the blocks that are not pending */
    uint64_t retired_rounding;
    uint64_t freed_pending;
    uint64_t committed; /* means nothing unless the trace's recording is known */
} th_levels;

/* How committed splits. The parts add up to it. */
typedef struct th_split {
    uint64_t live, rounding, pending, cached;
} th_split;

th_split th_split_levels(const th_levels *levels);

typedef struct th_held_block {
    th_trace_block block;
    enum { TH_BLOCK_FREE, TH_BLOCK_LIVE, TH_BLOCK_RETIRED } state;
    uint64_t number; /* of its allocation, from 1, or 0 if it was inherited */
} th_held_block;

typedef struct th_walk {
    /* The latest event, and the state after it. */
    th_trace_event event;
    th_trace_block block; /* after a TAG or KIND, as it was before */
    bool was_mapped;      /* after an UNMAP: it was not a segment */
    uint64_t position;
    uint64_t steps_done, allocs, live_blocks;
    th_levels levels;
    TH_ARRAY(th_held_block) held; /* by block */
    th_ranges ranges;

    const th_trace *trace;
    const char *activity;
    size_t next_stored;
    bool has_deferred;
    th_trace_event deferred;
} th_walk;

/* `activity` names the work in the line of progress. */
th_walk th_walk_start(const th_trace *trace, const char *activity);
/* False at the end, where the state is still there to read. */
bool th_walk_advance(th_walk *walk);
void th_walk_release(th_walk *walk);
/* th_walk_advance, which releases the walk at the end. */
bool th_walk_next(th_walk *walk);

static inline bool th_event_allocates(th_event_kind kind) {
    return kind == TH_EVENT_ALLOC || kind == TH_EVENT_INHERIT;
}

#endif
