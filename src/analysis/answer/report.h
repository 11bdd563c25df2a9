/* Everything that `report` and `leaks` say of one trace, gathered in a single walk. */
#ifndef TH_ANALYSIS_REPORT_H
#define TH_ANALYSIS_REPORT_H

#include "analysis/answer/advice/advice.h"
#include "analysis/answer/failed_pass.h"
#include "analysis/answer/failure.h"
#include "analysis/answer/growth.h"
#include "analysis/answer/kinds.h"
#include "analysis/answer/moment.h"
#include "analysis/answer/timeline.h"

typedef struct th_report {
    th_trace *trace;
    th_sites sites;
    th_kinds_origin kinds;
    th_failed_pass failed_pass;
    th_advice advice;
    th_moment peak, end;
    th_levels at_peak_committed; /* where the most was requested while committed was highest */
    th_failure failure;
    th_growth growth;
    th_timeline timeline;
} th_report;

/* The report must not move afterwards. */
void th_make_report(th_trace *trace, th_report *report);
void th_report_release(th_report *report);

#endif
