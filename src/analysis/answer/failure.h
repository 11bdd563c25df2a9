/* Why a request failed, and what it would have taken to get past it. */
#ifndef TH_ANALYSIS_FAILURE_H
#define TH_ANALYSIS_FAILURE_H

#include "analysis/answer/moment.h"

/* The last request that failed. It means nothing unless the trace's oom_count is above 0. */
typedef struct th_failure {
    th_moment moment;
    tally_oom oom;              /* completed from the trace where the file is silent */
    uint64_t needed_bytes;      /* the live blocks and the request */
    int64_t min_capacity_bytes; /* from th_failure_find_capacity, or TALLY_UNSET */
} th_failure;

th_failure th_failure_at(const th_walk *walk);
/* Replays a trace that ran out of memory, up to and with the request that failed, unless it is too
 * long for that. The trace's events are used up. */
void th_failure_find_capacity(th_failure *failure, th_trace *trace);
void th_failure_release(th_failure *failure);

#endif
