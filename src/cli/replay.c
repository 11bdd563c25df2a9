/* tallyheap replay: runs a recorded trace through the allocator on a simulated device. */
#include "analysis/replay/replay.h"
#include "analysis/render/replay_result.h"
#include "cli/arguments.h"
#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/json_output.h"
#include "cli/output.h"

enum { MAX_PASSES = 1000000 };

typedef struct request {
    const char *path;
    const char *device;
    th_replay_options options; /* a capacity of 0 asks for room to spare */
    bool find_capacity;
    bool json;
} request;

static bool read_request(int argc, char **argv, request *asked, int *exit_status) {
    *asked = (request){.options = {.passes = 1, .lag = TH_DEFAULT_LAG}};
    const char *backend = "sim";
    const th_flag flags[] = {
        {"--backend", "NAME", "sim (default), or sim-plain without virtual memory",
         .text = &backend},
        {"--capacity", "SIZE", "Memory of the device, such as 24GiB (default: room to spare)",
         .size = &asked->options.capacity, .minimum = 1},
        {"--passes", "N", "Repeat the trace on the warm cache (default 1)",
         .count = &asked->options.passes, .minimum = 1, .maximum = MAX_PASSES},
        {"--find-capacity", NULL, "Also find the smallest capacity that completes",
         .is_on = &asked->find_capacity},
        {"--lag", "N", "Events by which streams run behind the host (default 1000)",
         .count = &asked->options.lag, .maximum = UINT32_MAX},
        th_device_flag(&asked->device),
        th_json_flag(&asked->json),
    };
    const th_syntax syntax = {
        .usage = "FILE [OPTIONS]",
        .description =
            "Runs a trace through the allocator on a simulated device.\n" TH_HELP_ON_FILES,
        .example = "snapshot.pickle --capacity 24GiB --passes 3",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int operands = th_parse_arguments(&syntax, argc, argv, exit_status);
    if (operands < 0)
        return false;
    asked->path = argv[1];
    asked->options.virtual_memory = strcmp(backend, "sim") == 0;
    if (operands != 1)
        *exit_status = th_usage_error(argv[0], "expected one FILE, got %d", operands);
    else if (!asked->options.virtual_memory && strcmp(backend, "sim-plain") != 0)
        *exit_status = th_usage_error(argv[0], "--backend is sim or sim-plain, not '%s'", backend);
    else
        return true;
    return false;
}

static int report(const request *asked, const th_trace *trace, const th_replay *replay) {
    if (replay->outcome == TH_REPLAY_NOT_STARTED || replay->outcome == TH_REPLAY_FAULT) {
        th_print_error("%s", replay->error.text);
        return replay->outcome == TH_REPLAY_FAULT ? TH_EXIT_FINDING : TH_EXIT_BAD_INPUT;
    }
    int status = replay->outcome == TH_REPLAY_COMPLETED ? TH_EXIT_DONE : TH_EXIT_FINDING;
    int64_t min_capacity = TALLY_UNSET;
    if (asked->find_capacity) {
        uint64_t found;
        th_message error;
        if (th_find_capacity(trace, replay->options, &found, &error)) {
            min_capacity = (int64_t)found;
        } else {
            th_print_error("%s", error.text);
            status = TH_EXIT_FINDING;
        }
    }
    if (!asked->json)
        th_write_replay_text(stdout, trace, replay, min_capacity);
    else if (!th_print_json(th_replay_json(trace, replay, min_capacity)))
        return TH_EXIT_BAD_INPUT;
    return status;
}

int th_replay_command(int argc, char **argv) {
    request asked;
    int status = TH_EXIT_DONE;
    if (!read_request(argc, argv, &asked, &status))
        return status;
    th_trace trace;
    if (!th_open_input(asked.path, asked.device, &trace))
        return TH_EXIT_BAD_INPUT;
    th_prepare_replay(&trace, false);
    if (!asked.options.capacity)
        asked.options.capacity = th_roomy_capacity(&trace);

    th_replay replay = th_replay_trace(&trace, asked.options);
    status = report(&asked, &trace, &replay);
    th_replay_release(&replay);
    th_trace_release(&trace);
    return status;
}
