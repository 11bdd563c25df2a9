/* Whether a program fits, from as many trials as that takes. */
#ifndef TH_CLI_DRY_VERDICT_H
#define TH_CLI_DRY_VERDICT_H

#include "analysis/replay/allocator_kind.h"
#include "cli/dry_trial.h"

typedef enum th_dry_verdict {
    TH_FITS,
    TH_TOO_CLOSE,
    TH_DOES_NOT_FIT,
    TH_NO_VERDICT
} th_dry_verdict;

typedef struct th_dry_answer {
    th_dry_verdict verdict;
    uint64_t margin;
    th_dry_trial *shown;  /* the one to report on, or the one that ended without a verdict */
    th_dry_trial *failed; /* one that ran out on the whole card, where `shown` went further */
} th_dry_answer;

th_dry_answer th_dry_judge(const th_dry_request *asked, char **argv, th_dry_output output);
uint64_t th_dry_margin(const th_dry_request *asked, const th_gpu_card *card,
                       const th_dry_trial *trial);
void th_dry_answer_release(th_dry_answer *answer);

/* True if it ended well, with no failed request, no growth and no doubt. */
bool th_dry_is_clean(const th_dry_trial *trial);
th_allocator_kind th_dry_allocator(const th_dry_request *asked, const th_dry_trial *trial);
/* The least room on which a replay of the trial completes, or 0 if that is unknown. */
uint64_t th_dry_least_room(const th_dry_trial *trial, th_allocator_kind allocator);

#endif
