/* How two moments differ by site, as JSON and as text. */
#ifndef TH_ANALYSIS_DIFF_ANSWER_H
#define TH_ANALYSIS_DIFF_ANSWER_H

#include "analysis/answer/compare.h"
#include "analysis/render/text_parts.h"

json_t *th_differences_json(const th_comparison *comparison);
/* Writes that list as a table, whose columns for the two moments are headed `a` and `b`. */
void th_write_differences(FILE *out, const json_t *list, const char *a, const char *b, size_t rows);
void th_write_diff_text(FILE *out, const json_t *diff, size_t rows);

#endif
