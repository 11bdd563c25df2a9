/* What an out-of-memory message shows: who held the device when the request failed. */
#ifndef TH_ANALYSIS_MESSAGE_H
#define TH_ANALYSIS_MESSAGE_H

#include "analysis/model/log.h"

typedef enum th_cause {
    TH_CAUSE_UNKNOWN,
    TH_CAUSE_THIS_JOB,
    TH_CAUSE_LIMIT,
    /* These hold memory that the job's tensors could have had. */
    TH_CAUSE_CACHE,
    TH_CAUSE_PRIVATE_POOL,
    TH_CAUSE_OTHER_PROCESS,
    TH_CAUSE_NON_PYTORCH, /* this process, past its allocator */
    TH_CAUSE_OUTSIDE,     /* either of the last two */
    TH_CAUSE_COUNT
} th_cause;

typedef struct th_diagnosis {
    th_cause cause;
    th_cause second;              /* the largest other holder that matters, or UNKNOWN */
    int64_t held[TH_CAUSE_COUNT]; /* with the tensors under THIS_JOB; or TALLY_UNSET */
    int64_t lacking;              /* the request less the room there was, or TALLY_UNSET */
    int64_t absent;               /* what the allocator counts beyond all that the process holds */
} th_diagnosis;

th_diagnosis th_diagnose(const th_oom_message *message);

#endif
