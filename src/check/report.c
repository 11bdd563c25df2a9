/* The report as text. */
#include "check/suite.h"

#include <stdio.h>

const char *th_outcome_name(th_outcome outcome) {
    static const char *const names[] = {
        [TH_PASSED] = "passed", [TH_SKIPPED] = "skipped", [TH_INCONCLUSIVE] = "inconclusive",
        [TH_FAILED] = "failed", [TH_CRASHED] = "crashed", [TH_HUNG] = "hung"};
    return names[outcome];
}

void th_check_print_result(const th_rule_result *result) {
    const bool is_open = result->outcome == TH_SKIPPED || result->outcome == TH_INCONCLUSIVE;
    printf("%-8s %-19s %s\n", th_outcome_name(result->outcome), result->name,
           is_open ? result->detail : result->statement);
    if (!is_open && result->outcome != TH_PASSED)
        printf("%28s %s\n", "=>", result->detail);
}

void th_check_print_totals(const th_check_report *report) {
    printf("\n%zu passed, %zu failed, %zu skipped", report->passed, report->failed,
           report->skipped);
    if (report->inconclusive > 0)
        printf(", %zu inconclusive", report->inconclusive);
    putchar('\n');
}
