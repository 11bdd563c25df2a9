/* tallyheap report: what held the peak, why a job failed, and which rank is the odd one. */
#include "analysis/page/page.h"
#include "analysis/read/recording_devices.h"
#include "analysis/render/added_answer.h"
#include "analysis/render/message_answer.h"
#include "analysis/render/ranks_answer.h"
#include "analysis/render/report_answer.h"
#include "cli/atomic_file.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/job.h"
#include "cli/output.h"
#include "cli/rendered.h"

typedef struct request {
    char **paths;
    size_t count;
    const char *device, *page;
    th_answer_form form;
    bool is_for_added;
} request;

static bool write_page(const char *path, const json_t *document, th_report *shown, size_t index) {
    FILE *out = th_atomic_file_open(path);
    return out && th_atomic_file_close(out, path, th_write_page(out, document, shown, index));
}

static void find_capacity(th_report *report) {
    th_failure_find_capacity(&report->failure, report->trace);
}

static bool answer_from_log(const request *asked, const th_log *log) {
    if (asked->page)
        th_print_error("%s: a message has no history to draw; leave out --html",
                       log->items[0].path);
    return !asked->page &&
           th_print_in_form(th_log_json(log, false), asked->form, th_write_log_text, NULL);
}

static bool answer_from_traces(const request *asked, const th_job_files *job) {
    bool is_one = asked->count == 1;
    th_odd_one odd = th_find_odd_one(job);
    th_member *shown = job->compared.items[odd.odd];
    json_t *document = th_job_report_json(job, odd);
    bool done = !asked->page || write_page(asked->page, document, &shown->report, odd.odd);
    if (done && (!asked->page || strcmp(asked->page, "-") != 0))
        return th_print_in_form(document, asked->form,
                                is_one ? th_write_report_text : th_write_ranks_text, job);
    json_decref(document);
    return done;
}

static int report_on(const request *asked) {
    th_job_request files = {asked->paths, asked->count, asked->device, .takes_messages = true,
                            .finish = asked->page || asked->form.is_rendered ? th_prepare_page
                                                                             : find_capacity};
    th_job_files job;
    bool done =
        th_open_job(&files, &job) &&
        (job.compared.count ? answer_from_traces(asked, &job) : answer_from_log(asked, &job.log));
    bool has_failed = job.log.count > 0;
    for (size_t i = 0; i < job.count; i++)
        has_failed |= th_member_has_failed(&job.members[i]);
    th_job_files_release(&job);
    return !done ? TH_EXIT_BAD_INPUT : has_failed ? TH_EXIT_FINDING : TH_EXIT_DONE;
}

static int report_added(const char *path, th_answer_form form) {
    th_trace_names names;
    th_message error;
    bool done = th_read_allocating_devices(path, &names, &error);
    if (!done)
        th_print_error("%s: %s", path, error.text);
    json_t *devices = json_array();
    for (size_t i = 0; done && i < names.texts.count; i++) {
        th_trace trace = {0};
        done = th_open_input(path, names.texts.items[i], &trace);
        if (done)
            json_array_append_new(devices, th_added_json(&trace));
        th_trace_release(&trace);
    }
    done = done &&
           th_print_in_form(json_pack("{so sO}", "file", th_json_text(path), "devices", devices),
                            form, th_write_added_text, NULL);
    json_decref(devices);
    th_names_release(&names);
    return done ? TH_EXIT_DONE : TH_EXIT_BAD_INPUT;
}

int th_report_command(int argc, char **argv) {
    request asked = {.paths = argv + 1, .form.rows = TH_DEFAULT_ROWS};
    const th_flag flags[] = {
        {"--html", "OUT", "Also write one page, with charts, that works offline",
         .text = &asked.page},
        {"--added", NULL, "Only what one recording allocated itself, on every device",
         .is_on = &asked.is_for_added},
        th_top_flag(&asked.form.rows),
        th_device_flag(&asked.device),
        th_json_flag(&asked.form.json),
        th_rendered_flag(&asked.form),
    };
    const th_syntax syntax = {
        .usage = "FILE... [OPTIONS]",
        .description =
            "Says what held the peak, how committed memory splits, and why a job ran out of\n"
            "memory. A whole job's files give one table that points out the odd rank. Of a\n"
            "log with an out-of-memory message, it says who held the device.\n" TH_HELP_ON_FILES,
        .example = "job.pickle --html job.html",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands <= 0)
        return operands ? status : th_usage_error(argv[0], "expected a FILE");
    if (asked.page && (asked.form.json || asked.form.is_rendered) && strcmp(asked.page, "-") == 0)
        return th_usage_error(argv[0], "--html - and --json cannot share standard output");
    if (asked.is_for_added)
        return operands > 1 || asked.page || asked.device
                   ? th_usage_error(argv[0],
                                    "--added takes one FILE, and neither --html nor --device")
                   : report_added(asked.paths[0], asked.form);
    asked.count = (size_t)operands;
    return asked.page && !th_check_page(asked.page, asked.paths) ? TH_EXIT_BAD_INPUT
                                                                 : report_on(&asked);
}
