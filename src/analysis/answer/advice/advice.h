/* By how much each of a few changes to the job would lower its peak. */
#ifndef TH_ANALYSIS_ADVICE_H
#define TH_ANALYSIS_ADVICE_H

#include "analysis/answer/lives.h"

typedef enum th_job_change {
    TH_SMALLER_BATCH,
    TH_CHECKPOINTING,
    TH_FUSED_ATTENTION,
    TH_LOWER_PRECISION,
    TH_SMALLER_OPTIMIZER,
    TH_FUSED_OPTIMIZER,
    TH_DROP_OUTPUTS,
    TH_CHANGE_COUNT
} th_job_change;

typedef struct th_advice {
    uint64_t peak_bytes;               /* with a request that failed, and up to there */
    uint64_t savings[TH_CHANGE_COUNT]; /* 0 where the change does not apply */
    /* No trace shows whether a softmax would stay in float32. The guess, and the saving of lower
     * precision if it is wrong. */
    bool upcasts_softmax;
    uint64_t precision_otherwise;
    bool is_attention_fallback; /* the job asks for a fused kernel, and gets none */
    bool is_partial;            /* see lives.h */
} th_advice;

/* The lives are cut off at a request that failed, which is added to them. */
th_advice th_advise(th_lives *lives);

#endif
