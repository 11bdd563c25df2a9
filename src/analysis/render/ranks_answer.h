/* Several ranks side by side, as JSON and as text. */
#ifndef TH_ANALYSIS_RANKS_ANSWER_H
#define TH_ANALYSIS_RANKS_ANSWER_H

#include "analysis/answer/ranks.h"
#include "analysis/render/text_parts.h"

json_t *th_ranks_json(th_report *reports, char *const *paths, size_t count, th_odd_one odd);
void th_write_ranks_text(FILE *out, const json_t *ranks, size_t rows);

#endif
