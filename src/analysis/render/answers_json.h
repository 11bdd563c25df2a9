/* The answers as JSON. The text and the page are written from this, so all three agree. */
#ifndef TH_ANALYSIS_ANSWERS_JSON_H
#define TH_ANALYSIS_ANSWERS_JSON_H

#include "analysis/answer/compare.h"
#include "analysis/answer/ranks.h"
#include "analysis/render/json_parts.h"

json_t *th_report_json(th_report *report, const char *path);
json_t *th_leaks_json(th_report *report, const char *path);
json_t *th_ranks_json(th_report *reports, char *const *paths, size_t count, th_odd_one odd);
json_t *th_differences_json(const th_comparison *comparison);

#endif
