/* The files of one job, and which of them are its ranks. */
#ifndef TH_ANALYSIS_JOB_FILES_H
#define TH_ANALYSIS_JOB_FILES_H

#include "analysis/answer/report.h"
#include "analysis/model/log.h"

typedef enum th_role {
    TH_ROLE_RANK,
    TH_ROLE_LAUNCHER,
    TH_ROLE_LOADER,
    TH_ROLE_HELPER,    /* another child of a rank */
    TH_ROLE_IDLE,      /* it recorded nothing, and started nothing that did */
    TH_ROLE_DUPLICATE, /* the totals of a process whose blocks are in another file */
    TH_ROLE_LOG,       /* with an out-of-memory message */
    TH_ROLE_TEXT,      /* without */
    TH_ROLE_COUNT
} th_role;

typedef struct th_member {
    const char *path;
    th_role role;
    bool has_report, has_marked_steps;
    bool is_outdone; /* another file of its rank has a failure, a leak or a higher peak */
    th_trace trace;  /* without a report, at most its process and rank */
    th_report report;
} th_member;

typedef struct th_job_files {
    th_member *members;
    size_t count;
    TH_ARRAY(th_member *) compared; /* the ranks, and any other process with a finding */
    bool has_several_ranks;         /* by their numbers */
    th_log log;
} th_job_files;

static inline bool th_member_has_failed(const th_member *member) {
    return member->has_report && member->trace.oom_count > 0;
}

static inline bool th_member_leaks(const th_member *member) {
    return member->has_report && member->report.growth.leak_count > 0;
}

/* Each member starts as a RANK if it has a report, and otherwise as IDLE, LOG or TEXT. */
void th_assign_roles(th_job_files *job);
/* Files that all have one rank's number count as different runs, and so as different ranks. */
bool th_are_of_one_rank(const th_job_files *job, const th_member *a, const th_member *b);
void th_job_files_release(th_job_files *job);

#endif
