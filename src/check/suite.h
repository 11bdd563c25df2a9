/* The conformance suite for backends.
 *
 * Each rule runs in a child process that opens the backend afresh, so a crash or a hang is charged
 * to one rule. The caller never loads a driver, since drivers do not survive a fork. */
#ifndef TH_CHECK_SUITE_H
#define TH_CHECK_SUITE_H

#include "base/compiler.h"

enum { TH_CHECK_DEFAULT_TIMEOUT = 60, TH_CHECK_MOST_RULES = 48, TH_CHECK_DETAIL_SIZE = 640 };

typedef enum th_outcome {
    TH_PASSED,
    TH_SKIPPED,
    TH_INCONCLUSIVE, /* the rule held, but would have held for a backend that breaks it too */
    TH_FAILED,
    TH_CRASHED,
    TH_HUNG
} th_outcome;

typedef struct th_rule_result {
    const char *name;
    const char *statement;
    th_outcome outcome;
    char detail[TH_CHECK_DETAIL_SIZE]; /* empty if it passed */
} th_rule_result;

typedef struct th_check_request {
    const char *backend;
    const char *only_rule; /* NULL for all */
    uint64_t timeout_seconds;
    void (*on_result)(const th_rule_result *result); /* may be NULL */
} th_check_request;

typedef struct th_check_report {
    th_rule_result results[TH_CHECK_MOST_RULES];
    size_t count;
    size_t passed, skipped, inconclusive, failed; /* crashes and hangs count as failed */
    char error[2 * TH_CHECK_DETAIL_SIZE];
} th_check_report;

/* False, with report->error, if the backend cannot be opened or the rule is unknown. */
bool th_check_run(const th_check_request *request, th_check_report *report);

const char *th_outcome_name(th_outcome outcome);
void th_check_print_result(const th_rule_result *result);
void th_check_print_totals(const th_check_report *report);

#endif
