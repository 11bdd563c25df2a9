/* What to change, as JSON and as the last sentences of the verdict. */
#ifndef TH_ANALYSIS_ADVICE_ANSWER_H
#define TH_ANALYSIS_ADVICE_ANSWER_H

#include "analysis/answer/report.h"
#include "analysis/render/text_parts.h"

json_t *th_advice_json(const th_report *report);
void th_say_advice(json_t *lines, const json_t *document, const th_report *report);

#endif
