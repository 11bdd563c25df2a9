/* What the memory of a moment is: its kinds, modules and private pools, and the pinned memory
 * beside it. As JSON, as sentences of the verdict and as text. */
#ifndef TH_ANALYSIS_KINDS_ANSWER_H
#define TH_ANALYSIS_KINDS_ANSWER_H

#include "analysis/answer/report.h"
#include "analysis/render/text_parts.h"

void th_put_kinds(json_t *json, th_report *report, const th_moment *moment);
json_t *th_pinned_json(const th_trace *trace);

/* False if next to all of the moment is "other". */
bool th_knows_kinds(const json_t *moment);
/* `when` is such as "At the peak". */
void th_say_kinds(json_t *lines, const char *when, const json_t *moment);
void th_say_private_pools(json_t *lines, const char *when, const json_t *moment);
void th_say_pinned(json_t *lines, const json_t *pinned);

void th_write_kinds(FILE *out, const char *title, const json_t *moment, size_t rows);

#endif
