/* A dry run's answer: the report on its trace, led by the verdict. */
#ifndef TH_CLI_DRY_ANSWER_H
#define TH_CLI_DRY_ANSWER_H

#include "analysis/answer/report.h"
#include "cli/dry_verdict.h"

#include <stdio.h>

/* `report` is that of the trial that is shown. `search` is NULL, or is taken over. */
json_t *th_dry_answer_json(const th_dry_request *asked, const th_dry_answer *answer,
                           th_report *report, const char *title, json_t *search);
void th_write_dry_text(FILE *out, const json_t *document, size_t rows);
bool th_write_dry_page(FILE *out, const json_t *document, th_report *report);

#endif
