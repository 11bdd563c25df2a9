/* Memory over the length of a trace, in a bounded number of points. No peak is lost: each point
 * holds the highest and the lowest of the events that it stands for. */
#ifndef TH_ANALYSIS_TIMELINE_H
#define TH_ANALYSIS_TIMELINE_H

#include "analysis/answer/moment.h"

enum { TH_STACKED_SITES = 8 };

/* What a point's highest level consists of. The sites add up to less, since only the largest have a
 * layer. */
typedef struct th_layers {
    uint64_t by_kind[TH_KIND_COUNT], by_site[TH_STACKED_SITES];
} th_layers;

typedef struct th_timeline_point {
    uint64_t position; /* of its first event */
    uint64_t time_ns, steps_done;
    uint64_t lowest, highest; /* requested */
    uint64_t committed;
    th_layers layers; /* after th_timeline_stack */
} th_timeline_point;

/* A zeroed one is empty. Its owner frees points.items. */
typedef struct th_timeline {
    TH_ARRAY(th_timeline_point) points;
    uint64_t room_left; /* in the last point */
    uint32_t stacked_sites[TH_STACKED_SITES];
    size_t stacked_site_count;
} th_timeline;

void th_timeline_observe(th_timeline *timeline, const th_walk *walk);
/* Takes a second walk, since the sites that get a layer are the largest of the peak. */
void th_timeline_stack(th_timeline *timeline, th_sites *sites, const th_moment *peak);

#endif
