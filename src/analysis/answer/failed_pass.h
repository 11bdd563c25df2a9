/* What the program was doing when the last request failed. */
#ifndef TH_ANALYSIS_FAILED_PASS_H
#define TH_ANALYSIS_FAILED_PASS_H

#include "analysis/answer/lives.h"

typedef struct th_failed_pass {
    th_phase phase;
    /* Of the activations that were live, what the one call of the model that failed had made. */
    uint64_t own_bytes;
    bool is_first; /* no pass of any kind came before that call */
} th_failed_pass;

th_failed_pass th_pass_of_failure(const th_lives *lives);

/* Whether this life begins a call of the model, after other work such as the making of a batch. One
 * th_pass may hold many such calls, since only a backward pass or an optimizer ends it. */
bool th_begins_forward_call(const th_lives *lives, size_t life);

#endif
