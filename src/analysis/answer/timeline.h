/* Memory over the length of a trace, in a bounded number of points. No peak is lost: each point
 * holds the highest and the lowest of the events that it stands for. */
#ifndef TH_ANALYSIS_TIMELINE_H
#define TH_ANALYSIS_TIMELINE_H

#include "analysis/model/walk.h"

typedef struct th_timeline_point {
    uint64_t position; /* of its first event */
    uint64_t time_ns, steps_done;
    uint64_t lowest, highest; /* requested */
    uint64_t committed;
} th_timeline_point;

/* It starts zeroed. Free points.items. */
typedef struct th_timeline {
    TH_ARRAY(th_timeline_point) points;
    uint64_t room_left; /* in the last point */
} th_timeline;

void th_timeline_observe(th_timeline *timeline, const th_walk *walk);

#endif
