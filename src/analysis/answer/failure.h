/* Why a request failed, and what each allocator would have taken to get past it. */
#ifndef TH_ANALYSIS_FAILURE_H
#define TH_ANALYSIS_FAILURE_H

#include "analysis/answer/moment.h"
#include "analysis/replay/replay.h"

/* The last request that failed. It means nothing unless the trace's oom_count is above 0. */
typedef struct th_failure {
    th_moment moment;
    /* The rest is from th_failure_find_capacity. */
    th_shortage shortage;
    th_fit fits[TH_ALLOCATOR_COUNT]; /* lower bounds, since the trace shows nothing beyond */
    th_allocator_kind remedy;        /* the allocator to change to, unless remedy_bytes is 0 */
    uint64_t remedy_bytes;           /* the capacity that it saves */
} th_failure;

th_failure th_failure_at(const th_walk *walk);
/* Judges the cause, and replays the trace up to and with the request that failed. */
void th_failure_find_capacity(th_failure *failure, const th_trace *trace);
void th_failure_release(th_failure *failure);

#endif
