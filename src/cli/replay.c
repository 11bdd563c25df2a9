/* tallyheap replay: runs a recorded trace through an allocator on a simulated device. */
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
    bool compare;
    bool json;
} request;

static th_allocator_kind allocator_named(const char *name) {
    th_allocator_kind kind = 0;
    while (kind < TH_ALLOCATOR_COUNT && strcmp(name, th_allocator_name(kind)) != 0)
        kind++;
    return kind;
}

static bool read_request(int argc, char **argv, request *asked, int *exit_status) {
    *asked = (request){.options = {.passes = 1, .lag = TH_DEFAULT_LAG}};
    const char *backend = "sim", *allocator = NULL;
    const th_flag flags[] = {
        {"--allocator", "NAME", "tallyheap (default), pytorch or pytorch-expandable",
         .text = &allocator},
        {"--compare", NULL, "Show all three side by side, with their smallest capacities",
         .is_on = &asked->compare},
        {"--oldest-first", NULL, "Model PyTorch 2.16's choice among equal blocks, not 2.10's",
         .is_on = &asked->options.oldest_first},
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
            "Runs a trace through an allocator on a simulated device.\n" TH_HELP_ON_FILES,
        .example = "snapshot.pickle --capacity 24GiB --passes 3",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int operands = th_parse_arguments(&syntax, argc, argv, exit_status);
    if (operands < 0)
        return false;
    asked->path = argv[1];
    asked->options.virtual_memory = strcmp(backend, "sim") == 0;
    asked->options.allocator = allocator ? allocator_named(allocator) : TH_ALLOCATOR_TALLYHEAP;
    if (operands != 1)
        *exit_status = th_usage_error(argv[0], "expected one FILE, got %d", operands);
    else if (!asked->options.virtual_memory && strcmp(backend, "sim-plain") != 0)
        *exit_status = th_usage_error(argv[0], "--backend is sim or sim-plain, not '%s'", backend);
    else if (asked->options.allocator == TH_ALLOCATOR_COUNT)
        *exit_status = th_usage_error(
            argv[0], "--allocator is tallyheap, pytorch or pytorch-expandable, not '%s'",
            allocator);
    else if (allocator && asked->compare)
        *exit_status = th_usage_error(argv[0], "--compare shows every allocator: drop --allocator");
    else if (!asked->options.virtual_memory &&
             (asked->compare || asked->options.allocator == TH_ALLOCATOR_EXPANDABLE))
        *exit_status = th_usage_error(
            argv[0], "pytorch-expandable needs virtual memory, which sim-plain lacks");
    else
        return true;
    return false;
}

/* Returns an exit status. Running out of memory is no error here. */
static int add_replay(th_replay_result *result, th_replay_options options) {
    th_replay *replay = &result->replays[result->count];
    result->fits[result->count++].min_capacity_bytes = TALLY_UNSET;
    *replay = th_replay_script(result->script, options);
    if (replay->outcome != TH_REPLAY_NOT_STARTED && replay->outcome != TH_REPLAY_FAULT)
        return TH_EXIT_DONE;
    th_print_error("%s", replay->error.text);
    return replay->outcome == TH_REPLAY_FAULT ? TH_EXIT_FINDING : TH_EXIT_BAD_INPUT;
}

static int answer(const request *asked, th_replay_result *result) {
    bool any_passes = false, has_searched = true;
    for (size_t i = 0; i < result->count; i++) {
        th_message error;
        any_passes |= th_replay_passes(result, i);
        if ((asked->find_capacity || asked->compare) &&
            !th_find_capacity(result->script, result->replays[i].options, &result->fits[i],
                              &error)) {
            th_print_error("%s", error.text);
            has_searched = false;
        }
    }
    if (!asked->json)
        th_write_replay_text(stdout, result);
    else if (!th_print_json(th_replay_json(result)))
        return TH_EXIT_BAD_INPUT;
    return any_passes && has_searched ? TH_EXIT_DONE : TH_EXIT_FINDING;
}

static int replay_trace(const request *asked, const th_trace *trace) {
    th_script script = th_script_of(trace, TH_WHOLE_TRACE);
    th_replay_result result = {&script, .has_capacity = asked->options.capacity != 0};
    th_replay_options options = asked->options;
    /* A peak with room to spare is that of what ran. A capacity must hold what failed, too. */
    options.with_failed_request = result.has_capacity;
    if (!result.has_capacity)
        options.capacity = th_roomy_capacity(script.as_recorded);
    int status = add_replay(&result, options);
    while (asked->compare && status == TH_EXIT_DONE && ++options.allocator < TH_ALLOCATOR_COUNT)
        status = add_replay(&result, options);
    if (status == TH_EXIT_DONE)
        status = answer(asked, &result);
    for (size_t i = 0; i < result.count; i++)
        th_replay_release(&result.replays[i]);
    th_script_release(&script);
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
    if (trace.lacks_blocks) {
        th_print_error("%s has only totals, and a replay needs each allocation; record a snapshot, "
                       "or use `tallyheap run --observe --record`",
                       asked.path);
        status = TH_EXIT_BAD_INPUT;
    } else {
        status = replay_trace(&asked, &trace);
    }
    th_trace_release(&trace);
    return status;
}
