/* The blocks that a trace allocated itself. Freeing an earlier block makes no room among them. */
#ifndef TH_ANALYSIS_ADDED_H
#define TH_ANALYSIS_ADDED_H

#include "analysis/answer/moment.h"

/* Each moment has those blocks alone, and their sum as its requested level. */
typedef struct th_added {
    th_moment peak, end;
} th_added;

th_added th_find_added(const th_trace *trace);
void th_added_release(th_added *added);

#endif
