/* Growth from step to step, as JSON, as sentences of the verdict and as text. */
#ifndef TH_ANALYSIS_LEAKS_ANSWER_H
#define TH_ANALYSIS_LEAKS_ANSWER_H

#include "analysis/answer/report.h"
#include "analysis/render/text_parts.h"

/* What the program said holds the blocks of a site. */
json_t *th_keepers_json(th_sites *sites, uint32_t site);
void th_put_growth(json_t *json, th_report *report);
void th_say_leaks(json_t *lines, const json_t *document);
void th_say_no_leak(json_t *lines, const json_t *document);
json_t *th_leaks_json(th_report *report, const char *path);
void th_write_growth(FILE *out, const char *title, const json_t *list, size_t rows);
void th_write_leaks_text(FILE *out, const json_t *leaks, size_t rows);

#endif
