/* tallyheap export: a trace in the form that another tool reads. */
#include "analysis/export/export.h"
#include "analysis/answer/steps.h"
#include "cli/atomic_file.h"
#include "cli/commands.h"
#include "cli/inputs.h"

#include <strings.h>
#include <unistd.h>

typedef struct format {
    const char *name;
    const char *endings[2];
    void (*write)(FILE *out, const th_trace *trace);
} format;

static const format FORMATS[] = {
    {"snapshot", {".pickle", ".pkl"}, th_export_snapshot},
    {"perfetto", {".json", ".json"}, th_export_perfetto},
    {"csv", {".csv", ".csv"}, th_export_csv},
};

static const format *choose_format(const char *name, const char *path) {
    const char *ending = strrchr(path, '.');
    for (const format *f = FORMATS; f < FORMATS + TH_COUNT(FORMATS); f++)
        if (name ? strcmp(name, f->name) == 0
                 : ending &&
                       (!strcasecmp(ending, f->endings[0]) || !strcasecmp(ending, f->endings[1])))
            return f;
    return NULL;
}

static bool export_trace(th_trace *trace, const format *chosen, const char *path) {
    th_infer_steps(trace);
    FILE *out = th_atomic_file_open(path);
    if (out)
        chosen->write(out, trace);
    return out && th_atomic_file_close(out, path, true);
}

int th_export_command(int argc, char **argv) {
    const char *device = NULL, *name = NULL;
    const th_flag flags[] = {
        {"--format", "NAME", "snapshot, perfetto or csv (default: by the ending of OUT)",
         .text = &name},
        th_device_flag(&device),
    };
    const th_syntax syntax = {
        .usage = "FILE OUT [OPTIONS]",
        .description =
            "Writes a trace as a snapshot for PyTorch's viewer (OUT.pickle), for Perfetto\n"
            "(OUT.json), or as a table of blocks (OUT.csv). OUT may be - for standard "
            "output.\n" TH_HELP_ON_FILES,
        .example = "train.tally train.pickle",
        .flags = flags,
        .flag_count = TH_COUNT(flags),
    };
    int status = TH_EXIT_DONE, operands = th_parse_arguments(&syntax, argc, argv, &status);
    if (operands != 2)
        return operands < 0 ? status
                            : th_usage_error(argv[0], "expected FILE and OUT, got %d", operands);
    const format *chosen = choose_format(name, argv[2]);
    if (!chosen && name)
        return th_usage_error(argv[0], "--format is snapshot, perfetto or csv, not '%s'", name);
    if (!chosen)
        return th_usage_error(argv[0], "give --format, or end OUT in .pickle, .json or .csv");
    if (chosen->write == th_export_snapshot && strcmp(argv[2], "-") == 0 && isatty(STDOUT_FILENO))
        return th_usage_error(argv[0], "a snapshot is binary, and standard output is a terminal");
    th_trace trace;
    if (!th_check_output(argv[2], (char *[]){argv[1], NULL}) ||
        !th_open_input(argv[1], device, &trace))
        return TH_EXIT_BAD_INPUT;
    bool done = export_trace(&trace, chosen, argv[2]);
    th_trace_release(&trace);
    return done ? TH_EXIT_DONE : TH_EXIT_BAD_INPUT;
}
