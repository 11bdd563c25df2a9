/* Follows each site's live memory from step to step, in room that does not grow with the steps:
 * a long trace gives one sample, the lowest, for each run of several steps. */
#ifndef TH_ANALYSIS_GROWTH_H
#define TH_ANALYSIS_GROWTH_H

#include "analysis/answer/sites.h"
#include "analysis/answer/trend.h"
#include "analysis/model/walk.h"

typedef struct th_growing_site {
    uint32_t site;
    uint32_t stack; /* the one of this site that grew the most */
    th_trend_kind kind;
    double bytes_per_step, blocks_per_step;
    uint64_t live_bytes; /* where the last step ends */
    uint64_t until_step; /* where it stopped growing, unless it is a leak */
} th_growing_site;

typedef struct th_growth {
    TH_ARRAY(th_growing_site) found; /* the fastest first, after th_growth_finish */
    size_t leak_count;

    th_sites *sites;
    TH_ARRAY(struct th_site_history) histories;
    TH_ARRAY(uint32_t) changed;
    struct th_stack_growth *stack_growth;
    uint64_t steps_per_sample, skipped_steps;
} th_growth;

th_growth th_growth_start(th_sites *sites);
void th_growth_observe(th_growth *growth, const th_walk *walk);
void th_growth_finish(th_growth *growth);
void th_growth_release(th_growth *growth);

#endif
