/* Follows each site's live memory through the iterations of one loop, in room that does not grow
 * with them: a long loop gives one sample, the lowest, for each run of several. */
#ifndef TH_ANALYSIS_WATCH_H
#define TH_ANALYSIS_WATCH_H

#include "analysis/answer/shapes.h"
#include "analysis/answer/sites.h"
#include "analysis/answer/trend.h"
#include "analysis/model/loops.h"
#include "analysis/model/walk.h"

typedef struct th_history {
    uint64_t bytes, blocks;
    uint64_t bytes_at_last_end, bytes_at_last_alloc;
    uint64_t lowest_after; /* from the last iteration's end to the last allocation */
    uint64_t oldest;       /* the allocation of its oldest block, at the last iteration's end */
    uint64_t young_bytes;  /* of the iteration under way */
    int64_t gain, optimizer_gain; /* bytes, from the first iteration's end to the last one's */
    th_samples *samples;          /* NULL while no block has outlived an iteration */
    uint32_t stack;               /* the one that grew the most, after th_watch_finish */
    bool has_changed;
} th_history;

typedef struct th_watch {
    th_sites *sites;
    const th_loop *loop; /* NULL for the steps, whose ends are events */
    uint64_t iterations, done, stride, skipped;
    uint64_t first_young;           /* the allocation that began the iteration under way */
    uint64_t first_end;             /* the one that began the second */
    TH_ARRAY(th_history) histories; /* by site */
    TH_ARRAY(uint32_t) changed;
    struct th_stack_growth *stack_growth;
    th_shapes shapes;
    uint64_t sample_ends[TH_MAX_SAMPLES];         /* the allocation after each */
    uint64_t bytes, byte_samples[TH_MAX_SAMPLES]; /* of all sites */
    /* Live blocks of all sites, and those among them that are older than the history. */
    uint64_t blocks, inherited, block_samples[TH_MAX_SAMPLES], inherited_samples[TH_MAX_SAMPLES];
    /* The blocks from before the first iteration's end: at the last allocation, and now. */
    uint64_t old_at_last_alloc, old;
} th_watch;

th_watch th_watch_start(th_sites *sites, const th_loop *loop);
void th_watch_observe(th_watch *watch, const th_walk *walk);
void th_watch_finish(th_watch *watch);
void th_watch_release(th_watch *watch);

static inline size_t th_sample_count(const th_watch *watch) {
    return watch->iterations / watch->stride;
}

#endif
