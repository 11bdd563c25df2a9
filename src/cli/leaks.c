/* tallyheap leaks: the sites whose live memory grows from step to step. */
#include "analysis/render/leaks_answer.h"
#include "cli/commands.h"
#include "cli/inputs.h"

int th_leaks_command(int argc, char **argv) {
    const char *device = NULL;
    uint64_t rows = TH_DEFAULT_ROWS;
    bool json = false;
    const th_flag flags[] = {th_top_flag(&rows), th_device_flag(&device), th_json_flag(&json)};
    const th_syntax syntax = {
        .usage = "FILE [OPTIONS]",
        .description =
            "Finds the lines of code whose live memory grows from step to step, and exits\n"
            "with status 1 if there are any. Warm-up and bounded caches do not "
            "count.\n" TH_HELP_ON_FILES,
        .example = "train.tally",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands != 1)
        return operands < 0 ? status
                            : th_usage_error(argv[0], "expected one FILE, got %d", operands);
    th_trace trace;
    if (!th_open_input(argv[1], device, &trace))
        return TH_EXIT_BAD_INPUT;
    th_report report;
    th_make_report(&trace, &report);
    status = report.growth.leak_count ? TH_EXIT_FINDING : TH_EXIT_DONE;
    if (!th_print_answer(th_leaks_json(&report, argv[1]), json, th_write_leaks_text, rows))
        status = TH_EXIT_BAD_INPUT;
    th_report_release(&report);
    th_trace_release(&trace);
    return status;
}
