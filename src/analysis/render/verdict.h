/* The findings in sentences, the gravest first. Each function reads a document of answers_json.h
 * and returns a new array of texts. */
#ifndef TH_ANALYSIS_VERDICT_H
#define TH_ANALYSIS_VERDICT_H

#include "analysis/answer/ranks.h"

#include <jansson.h>

const char *th_explain_oom(int64_t verdict);

json_t *th_report_verdict(const json_t *report, const th_trace *trace);
json_t *th_leaks_verdict(const json_t *leaks, th_sites *sites);
json_t *th_ranks_verdict(const json_t *reports, th_odd_one odd);

#endif
