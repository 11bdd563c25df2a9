/* tallyheap leaks: the sites whose live memory grows from step to step. */
#include "analysis/render/leaks_answer.h"
#include "analysis/render/ranks_answer.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/job.h"
#include "cli/rendered.h"

int th_leaks_command(int argc, char **argv) {
    const char *device = NULL;
    th_answer_form form = {.rows = TH_DEFAULT_ROWS};
    const th_flag flags[] = {th_top_flag(&form.rows), th_device_flag(&device),
                             th_json_flag(&form.json), th_rendered_flag(&form)};
    const th_syntax syntax = {
        .usage = "FILE... [OPTIONS]",
        .description =
            "Finds the lines of code whose live memory grows from step to step, and exits\n"
            "with status 1 if there are any. Warm-up and bounded caches do not count. Of\n"
            "a whole job's files, it says which ranks leak.\n" TH_HELP_ON_FILES,
        .example = "train.tally",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands <= 0)
        return operands ? status : th_usage_error(argv[0], "expected a FILE");
    th_job_request files = {.paths = argv + 1,
                            .count = (size_t)operands,
                            .device = device,
                            .finish = form.is_rendered ? th_prepare_page : NULL};
    th_job_files job;
    bool done =
        th_open_job(&files, &job) &&
        (operands == 1
             ? th_print_in_form(th_member_leaks_json(job.members), form, th_write_leaks_text, &job)
             : th_print_in_form(th_ranks_leaks_json(&job), form, th_write_ranks_leaks_text, &job));
    for (size_t i = 0; i < job.count; i++)
        status = th_member_leaks(&job.members[i]) ? TH_EXIT_FINDING : status;
    th_job_files_release(&job);
    return done ? status : TH_EXIT_BAD_INPUT;
}
