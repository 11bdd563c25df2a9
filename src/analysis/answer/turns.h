/* Measures what each turn of a repeat does, which is the evidence that repeats.c judges it by. */
#ifndef TH_ANALYSIS_TURNS_H
#define TH_ANALYSIS_TURNS_H

#include "analysis/answer/repeats.h"

/* What the finished turns of a repeat did. */
typedef struct th_turns {
    uint64_t with_model, with_embedding, with_training, with_loading, outside_generation;
    uint64_t allocated_bytes, swing, smaller_gains;
    uint64_t first_level, first_blocks; /* where the first turn starts */
    uint64_t level, blocks;             /* where the latest turn starts */
    uint64_t first_frees, frees;
    int64_t gain;
    uint64_t weights, weights_alike;
    uint64_t width;                  /* the smallest size that several weights have */
    uint64_t prompt, last_embedded;  /* bytes of the largest embedding by the first turn's end, and
                                        of the last turn */
    uint64_t with_few_positions;     /* turns that embed as little as the one before */
    TH_ARRAY(uint64_t) fresh_starts; /* starts with fewer blocks live than the one before */
    th_shapes shapes;

    /* The turn under way. */
    uint8_t any_activities, common_activities;
    uint64_t bytes, most_blocks, fewest_blocks, embedded;
} th_turns;

typedef struct th_walk_totals {
    uint64_t frees, inherited_frees;
    bool inherits_from_a_loop;
    uint64_t first_update, last_backward; /* allocations */
    uint64_t most_embedded;               /* bytes, since the last backward pass */
} th_walk_totals;

/* Walks the trace once. It sets the starts of each repeat, and fills `all`, which starts zeroed and
 * has one item for each. */
th_walk_totals th_gather_turns(th_calls *calls, th_repeat *repeats, th_turns *all, size_t count);
void th_turns_release(th_turns *turns);

#endif
