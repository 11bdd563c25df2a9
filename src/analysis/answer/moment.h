/* The state at one point of a trace, and who held it. */
#ifndef TH_ANALYSIS_MOMENT_H
#define TH_ANALYSIS_MOMENT_H

#include "analysis/answer/sites.h"
#include "analysis/model/walk.h"

typedef struct th_moment {
    th_trace_event event;
    th_trace_block block; /* the event's */
    uint64_t position;
    uint64_t steps_done;
    th_levels levels;
    TH_ARRAY(th_held_block) blocks; /* in the order of their addresses */
    th_ranges ranges;
} th_moment;

th_moment th_moment_of(const th_walk *walk);
/* The first moment at which either has been reached, or the end. */
th_moment th_find_moment(const th_trace *trace, uint64_t position, uint64_t steps_done);
void th_moment_release(th_moment *moment);

typedef enum th_grouping {
    TH_BY_SITE,
    TH_BY_PART, /* the site in the high half of the key, and th_part_of in the low */
    TH_BY_TAG,
    TH_BY_MODULE,
    TH_BY_STACK
} th_grouping;

typedef struct th_holding {
    uint64_t key;
    uint64_t bytes, blocks;
    th_trace_block largest;
} th_holding;

typedef TH_ARRAY(th_holding) th_holdings;

/* The largest comes first. Free the items. */
th_holdings th_group_blocks(const th_moment *moment, th_sites *sites, th_grouping grouping);

#endif
