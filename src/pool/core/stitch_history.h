/* What the policy remembers of the stitching in one size class. */
#ifndef TH_POOL_CORE_STITCH_HISTORY_H
#define TH_POOL_CORE_STITCH_HISTORY_H

#include <stdint.h>

typedef struct th_stitch_history {
    uint64_t debt;              /* the frees that must pass for its stitches to count as rare */
    uint64_t looks;             /* obstacles that windows have met since it last had no debt */
    uint64_t clock, high_water; /* at its latest stitch */
    uint64_t rose_at;           /* the latest stitch that found the high water risen */
    uint64_t debt_at_rise;      /* the debt before that stitch */
} th_stitch_history;

#endif
