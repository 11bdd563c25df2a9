/* Finds the command and runs it. */
#include "cli/commands.h"
#include "cli/left_out.h"
#include "cli/output.h"

#include <tallyheap/tallyheap.h>

#include <stdio.h>
#include <string.h>

typedef struct command {
    const char *name;
    int (*run)(int argc, char **argv); /* NULL if it was left out */
    const char *summary;
} command;

static const command commands[] = {
    {"dry-run", TH_IF_BUILT(th_dry_run_command),
     "Say whether a PyTorch script fits a GPU, with no GPU"},
    {"run", th_run_command, "Run a NumPy, PyTorch or ONNX Runtime program on tallyheap"},
    {"report", TH_IF_BUILT(th_report_command),
     "Say what held the peak of a trace, and why it ran out of memory"},
    {"leaks", TH_IF_BUILT(th_leaks_command), "Find the lines whose memory grows from step to step"},
    {"diff", TH_IF_BUILT(th_diff_command), "Compare two runs or two steps, line by line"},
    {"export", TH_IF_BUILT(th_export_command),
     "Convert a trace for PyTorch's viewer, Perfetto or a spreadsheet"},
    {"replay", TH_IF_BUILT(th_replay_command),
     "Run a recorded trace through the allocator, with no GPU"},
    {"ps", TH_IF_BUILT(th_ps_command), "Show what each process holds, by device and term"},
    {"top", TH_IF_BUILT(th_top_command), "Show the same table, refreshed"},
    {"metrics", TH_IF_BUILT(th_metrics_command), "Write the same figures as Prometheus text"},
    {"check", th_check_command, "Test a backend against the rules that the allocator relies on"},
    {"doctor", TH_IF_BUILT(th_doctor_command),
     "List the drivers, devices, frameworks and adapters that work"},
    {NULL, NULL, NULL},
};

static void print_left_out(FILE *out) {
    if (!TH_HAS_ALL_COMMANDS) {
        fputs("\nLeft out of this build:", out);
        for (const command *entry = commands; entry->name; entry++)
            if (!entry->run)
                fprintf(out, " %s", entry->name);
        fputc('\n', out);
    }
    th_print_missing_libraries(out);
}

static void print_help(FILE *out) {
    fputs("Usage: tallyheap COMMAND [OPTIONS]\n\n"
          "A caching allocator for device memory, with exact books.\n\n",
          out);
    for (const command *entry = commands; entry->name; entry++)
        if (entry->run)
            fprintf(out, "  %-12s%s\n", entry->name, entry->summary);
    fputs("\n  --help      Show this text, or after a command, its options\n"
          "  --version   Show the version\n\n"
          "Example:\n  tallyheap run -- python train.py\n\n"
          "Exit status: 0 done, 1 a finding such as out of memory, 2 bad usage or input.\n",
          out);
    print_left_out(out);
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return TH_EXIT_BAD_INPUT;
    }
    const char *name = argv[1];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_help(stdout);
        return TH_EXIT_DONE;
    }
    if (strcmp(name, "--version") == 0) {
        puts("tallyheap " TALLY_VERSION);
        return TH_EXIT_DONE;
    }
    for (const command *entry = commands; entry->name; entry++)
        if (strcmp(name, entry->name) == 0)
            return entry->run ? entry->run(argc - 1, argv + 1) : th_refuse_left_out(name);
    th_print_error("unknown %s '%s'", name[0] == '-' ? "option" : "command", name);
    fputs("See 'tallyheap --help'.\n", stderr);
    return TH_EXIT_BAD_INPUT;
}

int main(int argc, char **argv) {
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return th_print_error("cannot write to standard output");
    return status;
}
