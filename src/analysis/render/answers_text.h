/* The documents of answers_json.h, for a terminal. A table shows its first `rows` rows. */
#ifndef TH_ANALYSIS_ANSWERS_TEXT_H
#define TH_ANALYSIS_ANSWERS_TEXT_H

#include <jansson.h>
#include <stdio.h>

void th_write_report_text(FILE *out, const json_t *report, size_t rows);
void th_write_diff_text(FILE *out, const json_t *diff, size_t rows);
void th_write_differences(FILE *out, const json_t *list, const char *a, const char *b, size_t rows);

#endif
