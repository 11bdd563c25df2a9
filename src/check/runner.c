/* Runs each rule in a child process, and words how that process ended. */
#include "check/fixtures.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

th_record *th_check_record;
static char doubt[TH_CHECK_DETAIL_SIZE];

double th_check_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Several threads may fail at once, and only one of them gets to say why. */
static void claim_record(void) {
    while (atomic_exchange(&th_check_record->is_claimed, true))
        pause();
}

static _Noreturn void end_rule(th_outcome outcome) {
    th_check_record->outcome = outcome;
    th_check_record->has_ended = true;
    fflush(stdout);
    _exit(0);
}

#define CLAIM_WITH_DETAIL(format)                                                                  \
    do {                                                                                           \
        claim_record();                                                                            \
        va_list arguments;                                                                         \
        va_start(arguments, format);                                                               \
        vsnprintf(th_check_record->detail, TH_CHECK_DETAIL_SIZE, format, arguments);               \
        va_end(arguments);                                                                         \
    } while (0)

void th_rule_fail(const char *format, ...) {
    CLAIM_WITH_DETAIL(format);
    end_rule(TH_FAILED);
}

void th_rule_skip(const char *format, ...) {
    CLAIM_WITH_DETAIL(format);
    end_rule(TH_SKIPPED);
}

void th_rule_doubt(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(doubt, sizeof doubt, format, arguments);
    va_end(arguments);
}

void th_rule_unavailable(const char *format, ...) {
    CLAIM_WITH_DETAIL(format);
    th_check_record->is_unavailable = true;
    end_rule(TH_FAILED);
}

static _Noreturn void be_child(const char *backend, const th_rule *rule) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* What a driver prints must not mix with the report. */
    dup2(STDERR_FILENO, STDOUT_FILENO);
    th_subject_open(backend);
    rule->run();
    th_fixtures_release();
    th_subject_close();
    claim_record();
    memcpy(th_check_record->detail, doubt, sizeof doubt);
    end_rule(doubt[0] != '\0' ? TH_INCONCLUSIVE : TH_PASSED);
}

static bool ends_in_time(pid_t child, uint64_t seconds, int *wait_status) {
    const struct timespec moment = {.tv_nsec = 1000000};
    const double deadline = th_check_seconds() + (double)seconds;
    while (th_check_seconds() < deadline) {
        if (waitpid(child, wait_status, WNOHANG) == child)
            return true;
        nanosleep(&moment, NULL);
    }
    return false;
}

/* With several threads in the backend, any of their calls may be the cause. */
static void describe_ending(th_rule_result *result, th_outcome outcome, const char *what) {
    char calls[TH_CHECK_DETAIL_SIZE / 2] = "";
    for (size_t i = 0; i < TH_COUNT(th_check_record->running_calls); i++) {
        const char *call = th_check_record->running_calls[i];
        char quoted[32];
        snprintf(quoted, sizeof quoted, "`%s`", call != NULL ? call : "");
        if (call != NULL && strstr(calls, quoted) == NULL) {
            const size_t used = strlen(calls);
            snprintf(calls + used, sizeof calls - used, "%s %s", used > 0 ? " or" : "in", quoted);
        }
    }
    if (calls[0] == '\0') {
        const char *latest = th_check_record->latest_call;
        snprintf(calls, sizeof calls, "after `%s`", latest != NULL ? latest : "fork");
    }
    result->outcome = outcome;
    snprintf(result->detail, sizeof result->detail, "%s %s", what, calls);
}

static void judge(pid_t child, uint64_t timeout_seconds, th_rule_result *result) {
    enum { SECONDS_TO_DIE = 5 }; /* a process that is stuck in a kernel driver never does */
    char what[96];
    int status = 0;
    if (!ends_in_time(child, timeout_seconds, &status)) {
        kill(child, SIGKILL);
        (void)ends_in_time(child, SECONDS_TO_DIE, &status);
        snprintf(what, sizeof what, "stopped at the limit of %" PRIu64 " s,", timeout_seconds);
        describe_ending(result, TH_HUNG, what);
    } else if (WIFSIGNALED(status)) {
        snprintf(what, sizeof what, "signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
        describe_ending(result, TH_CRASHED, what);
    } else if (!th_check_record->has_ended) {
        snprintf(what, sizeof what, "the process exited with status %d", WEXITSTATUS(status));
        describe_ending(result, TH_CRASHED, what);
    } else {
        result->outcome = th_check_record->outcome;
        memcpy(result->detail, th_check_record->detail, sizeof result->detail - 1);
    }
}

/* A driver's text is in no known encoding. */
static void make_printable(char *text) {
    for (; *text != '\0'; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}

static bool run_rule(const th_check_request *request, const th_rule *rule, th_check_report *report,
                     th_rule_result *result) {
    memset(th_check_record, 0, offsetof(th_record, abilities));
    fflush(NULL);
    const pid_t child = fork();
    if (child < 0) {
        snprintf(report->error, sizeof report->error, "cannot start a process: %s",
                 strerror(errno));
        return false;
    }
    if (child == 0)
        be_child(request->backend, rule);
    judge(child, request->timeout_seconds, result);
    /* A backend that opened once and will not open again has failed. */
    if (th_check_record->is_unavailable && rule == th_table_rules) {
        snprintf(report->error, sizeof report->error, "%s", result->detail);
        return false;
    }
    make_printable(result->detail);
    return true;
}

static size_t list_rules(const th_rule **rules) {
    const th_rule *const lists[] = {th_table_rules, th_memory_rules, th_virtual_rules,
                                    th_stream_rules, th_pool_rules};
    size_t count = 0;
    for (size_t i = 0; i < TH_COUNT(lists); i++)
        for (const th_rule *rule = lists[i]; rule->name != NULL; rule++)
            rules[count++] = rule;
    return count;
}

static bool is_known_rule(const char *name, const th_rule **rules, size_t count,
                          th_check_report *report) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(name, rules[i]->name) == 0)
            return true;
    snprintf(report->error, sizeof report->error, "unknown rule '%.80s'; the rules are", name);
    for (size_t i = 0; i < count; i++) {
        const size_t used = strlen(report->error);
        snprintf(report->error + used, sizeof report->error - used, "%s %s", i > 0 ? "," : "",
                 rules[i]->name);
    }
    return false;
}

static void count_result(th_check_report *report, th_outcome outcome) {
    report->count++;
    report->passed += outcome == TH_PASSED;
    report->skipped += outcome == TH_SKIPPED;
    report->inconclusive += outcome == TH_INCONCLUSIVE;
    report->failed += outcome == TH_FAILED || outcome == TH_CRASHED || outcome == TH_HUNG;
}

static bool run_rules(const th_check_request *request, th_check_report *report) {
    const th_rule *rules[TH_CHECK_MOST_RULES];
    const size_t count = list_rules(rules);
    const char *only = request->only_rule;
    if (only != NULL && !is_known_rule(only, rules, count, report))
        return false;
    const char *why_stopped = NULL;
    for (size_t i = 0; i < count; i++) {
        const th_rule *rule = rules[i];
        if (i > 0 && only != NULL && strcmp(only, rule->name) != 0)
            continue;
        th_rule_result *result = &report->results[report->count];
        *result = (th_rule_result){rule->name, rule->statement, TH_SKIPPED, ""};
        const char *why_skipped = why_stopped != NULL
                                      ? why_stopped
                                      : th_why_unable(rule->needs & ~th_check_record->abilities);
        if (why_skipped != NULL)
            snprintf(result->detail, sizeof result->detail, "%s", why_skipped);
        else if (!run_rule(request, rule, report, result))
            return false;
        if (result->outcome == TH_HUNG)
            why_stopped = "not run, since the backend hung";
        else if (i == 0 && result->outcome != TH_PASSED)
            why_stopped = "not run, since the table is not usable";
        count_result(report, result->outcome);
        if (request->on_result != NULL)
            request->on_result(result);
    }
    return true;
}

bool th_check_run(const th_check_request *request, th_check_report *report) {
    memset(report, 0, sizeof *report);
    th_check_record =
        mmap(NULL, sizeof(th_record), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (th_check_record == MAP_FAILED) {
        snprintf(report->error, sizeof report->error, "cannot map memory: %s", strerror(errno));
        return false;
    }
    /* If whoever started us ignores this signal, children leave no status. */
    signal(SIGCHLD, SIG_DFL);
    const bool ran = run_rules(request, report);
    munmap(th_check_record, sizeof(th_record));
    return ran;
}
