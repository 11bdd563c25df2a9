#include "analysis/answer/timeline.h"

enum { MAX_POINTS = 30000 };

void th_timeline_observe(th_timeline *timeline, const th_walk *walk) {
    const th_levels *levels = &walk->levels;
    /* The state that the history inherits is one point, and not a ramp up to it. */
    if (walk->position < walk->trace->start_position)
        return;
    if (!timeline->room_left) {
        th_timeline_point point = {
            walk->position, walk->event.time_ns, walk->steps_done, UINT64_MAX, 0, 0};
        TH_APPEND(timeline->points, point);
        timeline->room_left = walk->trace->end_position / MAX_POINTS + 1;
    }
    timeline->room_left--;
    th_timeline_point *point = &timeline->points.items[timeline->points.count - 1];
    point->lowest = th_min(point->lowest, levels->requested);
    point->highest = th_max(point->highest, levels->requested);
    point->committed = th_max(point->committed, levels->committed);
}
