/* The findings in sentences, the gravest first. It reads the JSON of report_answer.h, and returns a
 * new array of texts. */
#ifndef TH_ANALYSIS_VERDICT_H
#define TH_ANALYSIS_VERDICT_H

#include "analysis/answer/report.h"

#include <jansson.h>

json_t *th_report_verdict(const json_t *document, const th_report *report);

#endif
