#include "cli/check_json.h"

#include "cli/json_output.h"

static json_t *report_as_json(const th_check_report *report) {
    json_t *rules = json_array();
    for (size_t i = 0; i < report->count; i++) {
        const th_rule_result *result = &report->results[i];
        json_t *rule = json_pack("{s:s, s:s, s:s, s:s?}", "name", result->name, "statement",
                                 result->statement, "result", th_outcome_name(result->outcome),
                                 "detail", result->detail[0] ? result->detail : NULL);
        if (json_array_append_new(rules, rule) != 0) {
            json_decref(rules);
            return NULL;
        }
    }
    return json_pack("{s:i, s:i, s:i, s:i, s:o}", "passed", (int)report->passed, "failed",
                     (int)report->failed, "skipped", (int)report->skipped, "inconclusive",
                     (int)report->inconclusive, "rules", rules);
}

bool th_print_check_json(const th_check_report *report) {
    return th_print_json(report_as_json(report));
}
