#include "analysis/answer/timeline.h"

#include "analysis/answer/kinds.h"

enum { MAX_POINTS = 30000 };

void th_timeline_observe(th_timeline *timeline, const th_walk *walk) {
    const th_levels *levels = &walk->levels;
    /* The state that the history inherits is one point, and not a ramp up to it. */
    if (walk->position < walk->trace->start_position)
        return;
    if (!timeline->room_left) {
        th_timeline_point point = {.position = walk->position,
                                   .time_ns = walk->event.time_ns,
                                   .steps_done = walk->steps_done,
                                   .lowest = UINT64_MAX};
        TH_APPEND(timeline->points, point);
        timeline->room_left = walk->trace->end_position / MAX_POINTS + 1;
    }
    timeline->room_left--;
    th_timeline_point *point = &timeline->points.items[timeline->points.count - 1];
    point->lowest = th_min(point->lowest, levels->requested);
    point->highest = th_max(point->highest, levels->requested);
    point->committed = th_max(point->committed, levels->committed);
}

static void add_to_layers(th_layers *layers, const th_timeline *timeline, th_sites *sites,
                          const th_trace_block *block, uint64_t bytes) {
    uint32_t site = th_site_of(sites, block);
    layers->by_kind[th_kind_of(block)] += bytes;
    for (size_t i = 0; i < timeline->stacked_site_count; i++)
        layers->by_site[i] += timeline->stacked_sites[i] == site ? bytes : 0;
}

void th_timeline_stack(th_timeline *timeline, th_sites *sites, const th_moment *peak) {
    th_holdings holdings = th_group_blocks(peak, sites, TH_BY_SITE);
    timeline->stacked_site_count = th_min(holdings.count, TH_STACKED_SITES);
    for (size_t i = 0; i < timeline->stacked_site_count; i++)
        timeline->stacked_sites[i] = (uint32_t)holdings.items[i].key;
    free(holdings.items);

    th_layers now = {0};
    size_t begun = 0;
    for (th_walk walk = th_walk_start(sites->trace, "Drawing"); th_walk_next(&walk);) {
        th_event_kind kind = walk.event.kind;
        bool relabels = kind == TH_EVENT_TAG || kind == TH_EVENT_KIND;
        if (relabels || kind == TH_EVENT_FREE)
            add_to_layers(&now, timeline, sites, &walk.block, -walk.block.size);
        if (relabels || th_event_allocates(kind))
            add_to_layers(&now, timeline, sites, &walk.held.items[walk.event.block].block,
                          walk.block.size);
        begun += begun < timeline->points.count &&
                 timeline->points.items[begun].position == walk.position;
        if (begun && timeline->points.items[begun - 1].highest == walk.levels.requested)
            timeline->points.items[begun - 1].layers = now;
    }
}
