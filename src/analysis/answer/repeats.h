/* Something that a trace does again and again, and whether each time is a whole iteration of the
 * program. It may instead be a layer, a token, a micro-batch or a weight that is being loaded. */
#ifndef TH_ANALYSIS_REPEATS_H
#define TH_ANALYSIS_REPEATS_H

#include "analysis/answer/calls.h"
#include "analysis/answer/shapes.h"
#include "analysis/model/loops.h"

enum { TH_MIN_REPEATS = 3 };

typedef struct th_repeat {
    /* Each turn starts with a visit to `call`, or where that is 0, at the anchor. */
    uint32_t call;
    th_anchor anchor;
    th_fork fork;                         /* set where nothing outside the model recurs */
    uint8_t passes;                       /* the activities that are entered once a turn */
    uint64_t visits, first, last, allocs; /* of its calls */
    uint64_t turns_in_a_row;              /* before a loop around it goes on */

    /* Set by th_examine_repeats. */
    TH_ARRAY(uint64_t) starts;
    th_doubt doubt;
    bool trains, calls_model;
} th_repeat;

/* Walks the trace once for all of them. Tokens of several requests become a repeat of requests,
 * and the modules of a Sequential one of its passes. */
void th_examine_repeats(th_calls *calls, th_repeat *repeats, size_t count);

#endif
