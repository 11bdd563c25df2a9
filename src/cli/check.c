/* tallyheap check: the conformance suite for backends. */
#include "check/suite.h"
#include "cli/arguments.h"
#include "cli/check_json.h"
#include "cli/commands.h"
#include "cli/left_out.h"
#include "cli/output.h"

int th_check_command(int argc, char **argv) {
    th_check_request request = {.timeout_seconds = TH_CHECK_DEFAULT_TIMEOUT};
    bool as_json = false;
    const th_flag flags[] = {
        {"--backend", "NAME", "host, sim, sim-plain, a device such as cuda:1, or a library's path",
         .text = &request.backend},
        {"--rule", "NAME", "Run only this rule, after the rule `table`",
         .text = &request.only_rule},
        {"--timeout", "SECONDS", "Call it a hang when one rule takes longer (default 60)",
         .count = &request.timeout_seconds, .minimum = 1},
        {"--json", NULL, "Print the result as JSON", .is_on = &as_json},
    };
    const th_syntax syntax = {.usage = "--backend NAME [OPTIONS]",
                              .description =
                                  "Tests a backend's callbacks, and the allocator on top of them.",
                              .example = "--backend sim",
                              .flags = flags,
                              .flag_count = TH_COUNT(flags)};
    int exit_status = TH_EXIT_DONE;
    const int operands = th_parse_arguments(&syntax, argc, argv, &exit_status);
    if (operands < 0)
        return exit_status;
    if (operands > 0)
        return th_usage_error(argv[0], "unexpected '%s': name the backend with --backend", argv[1]);
    if (!request.backend)
        return th_usage_error(argv[0], "name a backend with --backend");
    bool (*const print_json)(const th_check_report *) = TH_IF_BUILT(th_print_check_json);
    if (as_json && !print_json)
        return th_refuse_left_out("check --json");

    static th_check_report report;
    request.on_result = as_json ? NULL : th_check_print_result;
    if (!th_check_run(&request, &report))
        return th_print_error("%s", report.error);
    if (!as_json)
        th_check_print_totals(&report);
    else if (!print_json(&report))
        return TH_EXIT_BAD_INPUT;
    return report.failed > 0 ? TH_EXIT_FINDING : TH_EXIT_DONE;
}
