#include "cli/rendered.h"

#include "analysis/page/page.h"
#include "analysis/render/ranks_answer.h"
#include "cli/json_output.h"

th_flag th_rendered_flag(th_answer_form *form) {
    return (th_flag){"--rendered", NULL, "As --json, with the text and any page in it",
                     .is_on = &form->is_rendered};
}

void th_prepare_page(th_report *report) {
    th_timeline_stack(&report->timeline, &report->sites, &report->peak);
    th_failure_find_capacity(&report->failure, report->trace);
}

json_t *th_job_report_json(const th_job_files *job, th_odd_one odd) {
    return job->count == 1 ? th_member_report_json(job->compared.items[0])
                           : th_ranks_json(job, odd);
}

static bool write_job_page(FILE *out, const th_job_files *job) {
    th_odd_one odd = th_find_odd_one(job);
    json_t *report = th_job_report_json(job, odd);
    bool is_written = th_write_page(out, report, &job->compared.items[odd.odd]->report, odd.odd);
    json_decref(report);
    return is_written;
}

static bool add_renderings(json_t *document, th_text_writer *write, size_t rows,
                           const th_job_files *job) {
    char *both = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&both, &size);
    if (!out)
        return false;
    write(out, document, rows);
    bool done = fflush(out) == 0;
    size_t text_size = size;
    done = done && (!job || write_job_page(out, job)) && !ferror(out);
    done = fclose(out) == 0 && done &&
           json_object_set_new(document, "text", json_stringn(both, text_size)) == 0 &&
           json_object_set_new(document, "page",
                               job ? json_stringn(both + text_size, size - text_size)
                                   : json_null()) == 0;
    free(both);
    return done;
}

bool th_print_in_form(json_t *document, th_answer_form form, th_text_writer *write,
                      const th_job_files *job) {
    if (form.is_rendered && !add_renderings(document, write, form.rows, job)) {
        json_decref(document);
        return th_print_json(NULL);
    }
    return th_print_answer(document, form.json || form.is_rendered, write, form.rows);
}
