/* --rendered: the JSON, the text and the page from one reading of the files. */
#ifndef TH_CLI_RENDERED_H
#define TH_CLI_RENDERED_H

#include "analysis/answer/ranks.h"
#include "cli/inputs.h"

typedef struct th_answer_form {
    uint64_t rows;
    bool json, is_rendered;
} th_answer_form;

th_flag th_rendered_flag(th_answer_form *form);
/* Gathers what a page needs while the trace still has its events. It is the `finish` of a
 * th_job_request. */
void th_prepare_page(th_report *report);
/* The answer of `report` on a job with a compared member. */
json_t *th_job_report_json(const th_job_files *job, th_odd_one odd);
/* Prints the answer in `form`. The page is that of `job`, which is NULL where there is none. */
bool th_print_in_form(json_t *document, th_answer_form form, th_text_writer *write,
                      const th_job_files *job);

#endif
