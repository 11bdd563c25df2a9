/* Which of several ranks' reports stands out. */
#ifndef TH_ANALYSIS_RANKS_H
#define TH_ANALYSIS_RANKS_H

#include "analysis/answer/job_files.h"

typedef enum th_oddity {
    TH_ODD_NONE,
    TH_ODD_OOM,
    TH_ODD_LEAK,
    TH_ODD_REQUESTED,
    TH_ODD_COMMITTED
} th_oddity;

typedef struct th_odd_one {
    th_oddity reason;
    size_t odd;     /* without a reason: the first with a finding, or the highest peak */
    size_t typical; /* the median of the others, by peak */
} th_odd_one;

/* The indices are those of job->compared, which is not empty. */
th_odd_one th_find_odd_one(const th_job_files *job);

#endif
