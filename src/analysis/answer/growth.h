/* The sites whose live memory grows, from step to step or in a loop outside the steps. */
#ifndef TH_ANALYSIS_GROWTH_H
#define TH_ANALYSIS_GROWTH_H

#include "analysis/answer/watch.h"

/* Why growth that goes on to the end may still be no leak. */
typedef enum th_excuse {
    TH_EXCUSE_NONE,
    TH_EXCUSE_FEW_RISES,
    TH_EXCUSE_INPUTS,
    TH_EXCUSE_RESULTS,
    TH_EXCUSE_OPTIMIZER_STATE,
    TH_EXCUSE_UNSEEN_FREES
} th_excuse;

typedef struct th_growing_site {
    uint32_t site;
    uint32_t stack; /* the one of this site that grew the most */
    th_trend_kind kind;
    th_excuse excuse;    /* of TH_TREND_UNDECIDED */
    const th_loop *loop; /* NULL for the steps. Otherwise its iterations stand for them below. */
    double bytes_per_step, blocks_per_step;
    uint64_t live_bytes; /* where the last step ends */
    uint64_t until_step; /* where it stopped growing, unless it is a leak */
} th_growing_site;

typedef struct th_growth {
    TH_ARRAY(th_growing_site) found; /* the fastest first, after th_growth_finish */
    size_t leak_count, undecided_count;
    bool grows_unplaced; /* the total does, in a trace whose sites are only size classes */

    th_sites *sites;
    th_watch watches[1 + TH_MAX_OTHER_LOOPS]; /* the steps come first */
    size_t watch_count;
    uint64_t last_sizes[32]; /* of the latest allocations */
} th_growth;

/* The trace has been through th_infer_steps. */
th_growth th_growth_start(th_sites *sites);
void th_growth_observe(th_growth *growth, const th_walk *walk);
void th_growth_finish(th_growth *growth);
void th_growth_release(th_growth *growth);

#endif
