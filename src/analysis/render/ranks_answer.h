/* A whole job: its ranks side by side, and what the other files are. */
#ifndef TH_ANALYSIS_RANKS_ANSWER_H
#define TH_ANALYSIS_RANKS_ANSWER_H

#include "analysis/answer/ranks.h"
#include "analysis/render/text_parts.h"

/* The answer of `report` or `leaks` on one file. */
json_t *th_member_report_json(th_member *member);
json_t *th_member_leaks_json(th_member *member);

/* These need at least one compared member. */
json_t *th_ranks_json(const th_job_files *job, th_odd_one odd);
void th_write_ranks_text(FILE *out, const json_t *ranks, size_t rows);
json_t *th_ranks_leaks_json(const th_job_files *job);
void th_write_ranks_leaks_text(FILE *out, const json_t *ranks, size_t rows);

#endif
