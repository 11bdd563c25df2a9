/* tallyheap run: starts a program with the Python package's start-up hook on its PYTHONPATH. */
#include "cli/arguments.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/package.h"
#include "cli/run_record.h"
#include "cli/run_summary.h"
#include "device/run_report.h"

#include <tallyheap/tallyheap.h>

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Returns NULL, or why the hook could not be set. */
static const char *set_hook(void) {
    char folder[PATH_MAX];
    if (!th_find_boot_folder(folder))
        return "its Python package is missing from the folder that it was built or installed in";
    if (strchr(folder, ':'))
        return "it lies under a folder with a colon in its name, which PYTHONPATH cannot hold";
    return th_prepend_to_variable("PYTHONPATH", folder) ? NULL : strerror(errno);
}

static bool create_report_in(const char *folder, char path[PATH_MAX]) {
    /* Absolute, as the program may change its working directory. */
    if (!folder || folder[0] != '/' ||
        snprintf(path, PATH_MAX, "%s/tallyheap-run-XXXXXX", folder) >= PATH_MAX)
        return false;
    int descriptor = mkstemp(path);
    if (descriptor < 0)
        return false;
    close(descriptor);
    if (setenv(TH_RUN_REPORT_VARIABLE, path, 1) == 0)
        return true;
    unlink(path);
    return false;
}

/* True if a report file is waiting at `report_path`. No failure here stops the program. */
static bool prepare_environment(char report_path[PATH_MAX]) {
    const char *obstacle = set_hook();
    if (obstacle) {
        th_print_error("the program runs without it: %s", obstacle);
        return false;
    }
    if (create_report_in(getenv("TMPDIR"), report_path) || create_report_in("/tmp", report_path))
        return true;
    th_print_error("there will be no summary: cannot create a temporary file: %s", strerror(errno));
    return false;
}

int th_run_command(int argc, char **argv) {
    th_run_record record = {0};
    const th_flag flags[] = {
        {"--observe", NULL, "Only watch, and leave each framework on its own allocator",
         .is_on = &record.observes},
        {"--record", "FILE", "Write a trace to FILE, and each child's to FILE.PID",
         .text = &record.path},
        {"--stacks", "KIND", "The stacks to record: python (the default), native or none",
         .text = &record.stacks},
        {"--last", "N", "Keep only the last N events, and write them when memory runs out",
         .count = &record.last, .minimum = 1},
    };
    const th_syntax syntax = {
        .usage = "[--observe] [--record FILE] -- PROGRAM [ARGUMENTS...]",
        .description =
            "Runs a program with NumPy's arrays, PyTorch's CPU and CUDA tensors and ONNX\n"
            "Runtime's CPU memory on tallyheap, in its child processes too, then sums up on\n"
            "standard error. Output, signals and exit status are the program's own. Options\n"
            "come from TALLYHEAP_CONF.\n"
            "Under --observe, running out of memory gives a verdict and a trace.",
        .example = "--record job.tally -- python train.py",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
        .flags_come_first = true,
    };
    int status = TH_EXIT_DONE;
    int operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands < 0)
        return status;
    if (operands == 0)
        return th_usage_error(argv[0], "name a program, as in 'tallyheap run -- python train.py'");

    if (!th_run_record_prepare(&record))
        return TH_EXIT_BAD_INPUT;

    /* A mistake in TALLYHEAP_CONF should show now, not leave a long job without its options. */
    tally_allocator *allocator = NULL;
    if (tally_default_allocator(TALLY_CPU, &allocator) == TALLY_ERROR_BAD_OPTION)
        return th_print_error("%s", tally_last_error());

    char report_path[PATH_MAX];
    bool has_report = prepare_environment(report_path);
    int wait_status = 0;
    bool ran = th_child_run(argv + 1, NULL, &wait_status);
    if (!ran)
        status = th_print_error("cannot run '%s': %s", argv[1], strerror(errno));
    if (has_report) {
        if (ran)
            th_print_run_summary(report_path);
        unlink(report_path);
    }
    th_run_record_conclude(&record);
    return ran ? th_child_mirror_end(wait_status) : status;
}
