/* One run of the program on the stand-in card. */
#ifndef TH_CLI_DRY_TRIAL_H
#define TH_CLI_DRY_TRIAL_H

#include "analysis/model/trace.h"
#include "dry_run/cards.h"

#include <jansson.h>
#include <limits.h>

/* More than any job asks for, and well within the host's addresses. */
#define TH_DRY_UNLIMITED (UINT64_C(1) << 44)

typedef struct th_dry_request {
    const th_gpu_card *card;
    uint64_t capacity;
    uint64_t margin, steps;     /* each UINT64_MAX if it was not given */
    uint64_t ranks, host_limit; /* each 0 if it was not given */
    bool uses_tallyheap;
} th_dry_request;

typedef enum th_dry_output { TH_DRY_AS_IS, TH_DRY_TO_ERRORS, TH_DRY_HIDDEN } th_dry_output;

typedef enum th_dry_end {
    TH_DRY_COMPLETED,
    TH_DRY_RAN_OUT,
    TH_DRY_FAILED,     /* for a cause that is not the card's size */
    TH_DRY_INTERRUPTED /* by `signal` */
} th_dry_end;

typedef struct th_dry_trial {
    th_dry_end end;
    int signal;
    uint64_t room;
    json_t *reason;             /* a string, after TH_DRY_FAILED */
    json_t *doubt;              /* a string, if what ran may not be the whole job */
    json_t *caveats, *warnings; /* arrays of strings; the second go beside the verdict */
    uint64_t ranks;             /* of the job, or 0 */
    uint64_t growth;            /* in bytes for each step, if the run was given up while it grew */
    bool chooses_oldest_block;
    /* Of the process that held the most, unless it failed or was interrupted. */
    th_trace trace;
    char folder[PATH_MAX], trace_path[PATH_MAX];
} th_dry_trial;

th_dry_trial *th_dry_run_trial(const th_dry_request *asked, char **argv, uint64_t room,
                               th_dry_output output);
/* Says why it failed, after the end of any hidden output. */
void th_dry_print_failure(const th_dry_trial *trial);
/* Removes its folder too. It takes NULL. */
void th_dry_release(th_dry_trial *trial);

#endif
