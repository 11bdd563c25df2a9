/* The report as text. */
#include "check/suite.h"

#include <stdio.h>

const char *th_outcome_name(th_outcome outcome) {
    static const char *const names[] = {[TH_PASSED] = "passed",
                                        [TH_SKIPPED] = "skipped",
                                        [TH_FAILED] = "failed",
                                        [TH_CRASHED] = "crashed",
                                        [TH_HUNG] = "hung"};
    return names[outcome];
}

void th_check_print_result(const th_rule_result *result) {
    const bool was_skipped = result->outcome == TH_SKIPPED;
    printf("%-8s %-19s %s\n", th_outcome_name(result->outcome), result->name,
           was_skipped ? result->detail : result->statement);
    if (!was_skipped && result->outcome != TH_PASSED)
        printf("%28s %s\n", "=>", result->detail);
}

void th_check_print_totals(const th_check_report *report) {
    printf("\n%zu passed, %zu failed, %zu skipped\n", report->passed, report->failed,
           report->skipped);
}
