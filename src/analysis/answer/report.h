/* Everything that `report` and `leaks` say of one trace, gathered in a single walk. */
#ifndef TH_ANALYSIS_REPORT_H
#define TH_ANALYSIS_REPORT_H

#include "analysis/answer/growth.h"
#include "analysis/answer/moment.h"
#include "analysis/answer/timeline.h"

/* The last request that failed. It means nothing unless the trace's oom_count is above 0. */
typedef struct th_failure {
    th_moment moment;
    tally_oom oom;              /* completed from the trace where the file is silent */
    uint64_t needed_bytes;      /* the live blocks and the request */
    int64_t min_capacity_bytes; /* from th_report_find_capacity, or TALLY_UNSET */
} th_failure;

typedef struct th_report {
    th_trace *trace;
    th_sites sites;
    th_moment peak, end;
    th_levels at_peak_committed; /* where the most was requested while committed was highest */
    th_failure failure;
    th_growth growth;
    th_timeline timeline;
} th_report;

/* The report must not move afterwards. */
void th_make_report(th_trace *trace, th_report *report);
/* Replays a trace that ran out of memory, up to and with the request that failed, unless it is too
 * long for that. The trace's events are used up. */
void th_report_find_capacity(th_report *report);
void th_report_release(th_report *report);

#endif
