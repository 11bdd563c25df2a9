/* Opens the files of `report` and `leaks`. */
#ifndef TH_CLI_JOB_H
#define TH_CLI_JOB_H

#include "analysis/answer/job_files.h"

typedef struct th_job_request {
    char *const *paths;
    size_t count;
    const char *device;
    bool takes_messages;
    /* The last use of each trace's events, which are then dropped. It may be NULL. */
    void (*finish)(th_report *report);
} th_job_request;

/* True if there is something to answer from. Prints the warnings, or the reason for returning
 * false. Release the job whatever the result. */
bool th_open_job(const th_job_request *asked, th_job_files *job);

#endif
