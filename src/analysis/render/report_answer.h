/* The answer of `report` on one trace. Its text and its page are written from its JSON, so that all
 * three agree. */
#ifndef TH_ANALYSIS_REPORT_ANSWER_H
#define TH_ANALYSIS_REPORT_ANSWER_H

#include "analysis/answer/report.h"
#include "analysis/render/text_parts.h"

json_t *th_report_json(th_report *report, const char *path);
/* Adds the keys that the peak and a failure share: the levels, sites, tags and kinds. */
void th_put_moment(json_t *json, th_report *report, const th_moment *moment);
/* Each table shows its first `rows` rows. */
void th_write_report_text(FILE *out, const json_t *report, size_t rows);

#endif
