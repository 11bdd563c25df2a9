/* The clues that each stack gives about its allocations. */
#ifndef TH_ANALYSIS_CLUES_H
#define TH_ANALYSIS_CLUES_H

#include "analysis/answer/signs.h"

typedef struct th_clue {
    uint32_t flags;
    uint32_t module_file; /* a text: where the innermost forward or constructor is written */
} th_clue;

typedef struct th_clues {
    th_clue *of_stack;
    uint32_t anywhere; /* the flags of all frames */
} th_clues;

/* The caller frees `of_stack`. */
th_clues th_find_clues(const th_trace_names *names);

#endif
