/* The blocks of a trace with their whole lifetimes, for questions that need to look ahead.
 *
 * Of a trace that is read anew for each walk, only the blocks that are live within TH_LIVES_REACH
 * events of the failure, or else of the peak, are kept. */
#ifndef TH_ANALYSIS_LIVES_H
#define TH_ANALYSIS_LIVES_H

#include "analysis/answer/clues.h"
#include "analysis/model/trace.h"

#define TH_NEVER UINT64_MAX
enum { TH_LIVES_REACH = 250000 };

typedef struct th_life {
    uint64_t size;
    uint64_t born, died; /* positions; `died` may be TH_NEVER */
    uint64_t number;     /* counts the trace's blocks, from 0 */
    uint32_t stack, clues;
    uint8_t kind; /* the last that it had */
    uint8_t phase;
    bool is_inherited; /* born before the history, or before the part that is kept */
} th_life;

typedef struct th_lives {
    TH_ARRAY(th_life) all; /* in the order of birth */
    th_life failed;        /* the last request that failed, if `born` is not 0 */
    uint64_t first, last;  /* the positions covered */
    bool is_partial;
    uint32_t clues; /* of the whole trace */
} th_lives;

/* Free `all.items`. */
th_lives th_gather_lives(const th_trace *trace, const th_clues *clues);

/* Its place among the lives, or their count. */
size_t th_first_born_after(const th_lives *lives, uint64_t position);

/* A run of allocations in one phase, with those of no known phase among and after them. */
typedef struct th_pass {
    size_t begin, end; /* among the lives */
    th_phase phase;
    uint64_t last_birth; /* in that phase */
    uint64_t next_birth; /* of the next pass, or TH_NEVER */
} th_pass;

/* Moves on to the next pass, from a zeroed one to the first. False after the last. */
bool th_next_pass(const th_lives *lives, th_pass *pass);

#endif
