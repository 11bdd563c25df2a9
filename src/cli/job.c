#include "cli/job.h"

#include "analysis/read/open.h"
#include "cli/inputs.h"
#include "cli/output.h"

#include <inttypes.h>

static void analyse(const th_job_request *asked, th_member *member) {
    th_print_warnings(member->path, &member->trace);
    member->has_marked_steps = member->trace.step_count > 0;
    member->has_report = true;
    th_make_report(&member->trace, &member->report);
    if (asked->finish)
        asked->finish(&member->report);
    th_trace_drop_events(&member->trace);
}

/* "1" and "cuda:1" both mean the messages on GPU 1. */
static void keep_messages_on(const char *device, th_log *log) {
    const char *index = strrchr(device, ':') ? strrchr(device, ':') + 1 : device;
    size_t kept = 0;
    for (size_t i = 0; i < log->count; i++)
        if (strcmp(index, th_message_of("%" PRId64, log->items[i].device).text) == 0 ||
            strcmp(device, log->items[i].device_name) == 0)
            log->items[kept++] = log->items[i];
    log->count = kept;
}

/* A file that is no trace is a mistake when it comes alone, but beside a trace it is part of the
 * job. So its reason is only kept here, and printed if no file gives an answer. */
static bool open_members(const th_job_request *asked, th_job_files *job, th_message *reasons) {
    static const th_role roles[] = {[TH_OPENED_TRACE] = TH_ROLE_RANK,
                                    [TH_OPENED_MESSAGES] = TH_ROLE_LOG,
                                    [TH_OPENED_QUIET_LOG] = TH_ROLE_TEXT,
                                    [TH_OPENED_IDLE] = TH_ROLE_IDLE};
    for (size_t i = 0; i < asked->count; i++) {
        th_member *member = &job->members[i];
        member->path = asked->paths[i];
        th_opened opened =
            th_open_file(member->path, asked->device, &member->trace, &job->log, &reasons[i]);
        if (opened == TH_OPENED_NOTHING) {
            th_print_error("%s: %s", member->path, reasons[i].text);
            return false;
        }
        member->role = roles[opened];
        if (opened == TH_OPENED_TRACE)
            analyse(asked, member);
        if (opened == TH_OPENED_MESSAGES && asked->takes_messages && asked->device)
            th_refuse(&reasons[i], "it has no out-of-memory message on device %s", asked->device);
    }
    return true;
}

bool th_open_job(const th_job_request *asked, th_job_files *job) {
    *job = (th_job_files){.members = th_zeroed(asked->count, sizeof *job->members),
                          .count = asked->count};
    th_message *reasons = th_zeroed(asked->count, sizeof *reasons);
    bool done = open_members(asked, job, reasons);
    if (done) {
        th_assign_roles(job);
        if (asked->device)
            keep_messages_on(asked->device, &job->log);
        done = job->compared.count || (asked->takes_messages && job->log.count);
        for (size_t i = 0; !done && i < asked->count; i++)
            th_print_error("%s: %s", asked->paths[i], reasons[i].text);
    }
    free(reasons);
    return done;
}
