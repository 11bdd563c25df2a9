/* The documents of answers_json.h, for a terminal. A table shows its first `rows` rows. */
#ifndef TH_ANALYSIS_ANSWERS_TEXT_H
#define TH_ANALYSIS_ANSWERS_TEXT_H

#include <jansson.h>
#include <stdio.h>

void th_write_report_text(FILE *out, const json_t *report, size_t rows);
void th_write_ranks_text(FILE *out, const json_t *ranks, size_t rows);
void th_write_leaks_text(FILE *out, const json_t *leaks, size_t rows);
void th_write_diff_text(FILE *out, const json_t *diff, size_t rows);

#endif
