/* The answers as JSON. The text and the page are written from this, so all three agree. */
#ifndef TH_ANALYSIS_ANSWERS_JSON_H
#define TH_ANALYSIS_ANSWERS_JSON_H

#include "analysis/answer/compare.h"
#include "analysis/answer/report.h"
#include "analysis/render/json_parts.h"

json_t *th_report_json(th_report *report, const char *path);
void th_put_moment(json_t *json, th_report *report, const th_moment *moment);
json_t *th_differences_json(const th_comparison *comparison);

#endif
