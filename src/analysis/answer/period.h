/* Finds an allocation that recurs at even distances, for a trace whose calls show no loop. */
#ifndef TH_ANALYSIS_PERIOD_H
#define TH_ANALYSIS_PERIOD_H

#include "analysis/model/trace.h"

/* Not set where the trace does not repeat. */
th_anchor th_find_period(const th_trace *trace);

#endif
