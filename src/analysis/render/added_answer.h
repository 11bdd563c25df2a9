/* What a recording added on each device, as JSON and as text. */
#ifndef TH_ANALYSIS_ADDED_ANSWER_H
#define TH_ANALYSIS_ADDED_ANSWER_H

#include "analysis/render/text_parts.h"

/* One item of the answer's `devices`. */
json_t *th_added_json(const th_trace *trace);
void th_write_added_text(FILE *out, const json_t *answer, size_t rows);

#endif
