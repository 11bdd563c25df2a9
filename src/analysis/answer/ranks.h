/* Which of several ranks' reports stands out. */
#ifndef TH_ANALYSIS_RANKS_H
#define TH_ANALYSIS_RANKS_H

#include "analysis/answer/report.h"

typedef enum th_oddity {
    TH_ODD_NONE,
    TH_ODD_OOM,
    TH_ODD_LEAK,
    TH_ODD_REQUESTED,
    TH_ODD_COMMITTED
} th_oddity;

typedef struct th_odd_one {
    th_oddity reason;
    size_t odd;     /* without a reason, the one with the highest peak */
    size_t typical; /* the median of the others, by peak */
} th_odd_one;

/* `count` is at least 2. */
th_odd_one th_find_odd_one(const th_report *reports, size_t count);

#endif
