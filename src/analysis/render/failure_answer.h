/* A failed request, as JSON, as sentences of the verdict and as text. */
#ifndef TH_ANALYSIS_FAILURE_ANSWER_H
#define TH_ANALYSIS_FAILURE_ANSWER_H

#include "analysis/answer/report.h"
#include "analysis/render/text_parts.h"

const char *th_explain_oom(int64_t verdict);
const char *th_explain_unknown_reserve(void);
/* The variable and value that switch on expandable segments for the trace's kind of device. */
const char *th_expandable_setting(const th_trace *trace);
/* A clause that names the least change of allocator that is enough. */
th_message th_describe_choice(const th_trace *trace, const bool is_enough[TH_ALLOCATOR_COUNT]);
void th_say_step_demand(json_t *lines, uint64_t bytes);
void th_say_not_reproduced(json_t *lines, const char *allocator);

json_t *th_failure_json(th_report *report);
void th_say_failure(json_t *lines, const json_t *oom, const th_trace *trace);
void th_write_failure(FILE *out, const json_t *oom);

#endif
