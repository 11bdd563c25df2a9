/* Two moments side by side, from one trace or two. Sites are matched by their labels. */
#ifndef TH_ANALYSIS_COMPARE_H
#define TH_ANALYSIS_COMPARE_H

#include "analysis/answer/moment.h"

typedef struct th_side {
    const th_moment *moment;
    th_sites *sites;
} th_side;

typedef struct th_difference {
    uint32_t label; /* a text of the comparison */
    uint64_t bytes[2], blocks[2];
    size_t example_side;
    uint32_t example_stack;
} th_difference;

typedef struct th_comparison {
    th_side sides[2];
    th_trace_names labels;
    TH_ARRAY(th_difference) differences; /* the largest first, whichever its sign */
} th_comparison;

th_comparison th_compare(th_side before, th_side after);
void th_comparison_release(th_comparison *comparison);

static inline int64_t th_change_of(const th_difference *difference) {
    return (int64_t)difference->bytes[1] - (int64_t)difference->bytes[0];
}

#endif
