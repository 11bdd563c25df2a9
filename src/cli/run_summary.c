#include "cli/run_summary.h"

#include "base/size_text.h"
#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PEAK_REQUESTED, PEAK_COMMITTED, ALLOCATIONS, CACHE_HITS, OOMS, FIGURE_COUNT };

typedef struct summary {
    uint64_t begun, ended;
    /* Peaks are those of the largest process: they fall at different times, and forked processes
     * share pages, so a sum would mean nothing. Counts are sums. */
    uint64_t figures[FIGURE_COUNT];
} summary;

static void add_process(summary *total, char *text) {
    uint64_t figures[FIGURE_COUNT];
    for (int i = 0; i < FIGURE_COUNT; i++)
        figures[i] = strtoull(text, &text, 10);
    if (*text != '\n')
        return; /* cut short by a full disk */
    total->ended++;
    bool is_largest = figures[PEAK_REQUESTED] > total->figures[PEAK_REQUESTED];
    for (int i = 0; i < FIGURE_COUNT; i++) {
        if (i >= ALLOCATIONS)
            total->figures[i] += figures[i];
        else if (is_largest)
            total->figures[i] = figures[i];
    }
}

static summary read_report(FILE *report, summary *cuda) {
    summary total = {0};
    char line[256];
    while (fgets(line, sizeof line, report)) {
        if (strcmp(line, "begin\n") == 0)
            total.begun++;
        else if (strncmp(line, "end ", strlen("end ")) == 0)
            add_process(&total, line + strlen("end "));
        else if (strncmp(line, "cuda ", strlen("cuda ")) == 0)
            add_process(cuda, line + strlen("cuda "));
    }
    return total;
}

/* Rounded down, so that 100.0% means all. */
static double percent(uint64_t part, uint64_t whole) {
    return whole ? (double)(uint64_t)(1000.0 * (double)part / (double)whole) / 10 : 0;
}

static void print_figures(const summary *total, const char *kind, const char *parts) {
    const uint64_t *figures = total->figures;
    if (total->ended == 1)
        fprintf(stderr, "tallyheap: %s memory\n", kind);
    else
        fprintf(stderr, "tallyheap: %s memory of %" PRIu64 " %s (peaks of the largest)\n", kind,
                total->ended, parts);
    fprintf(stderr, "  peak requested  %s\n", TH_SIZE(figures[PEAK_REQUESTED]));
    fprintf(stderr, "  peak committed  %s\n", TH_SIZE(figures[PEAK_COMMITTED]));
    if (figures[PEAK_COMMITTED])
        fprintf(stderr, "  efficiency      %.1f%%\n",
                percent(figures[PEAK_REQUESTED], figures[PEAK_COMMITTED]));
    fprintf(stderr, "  cache hits      %.1f%% of %" PRIu64 " allocations\n",
            percent(figures[CACHE_HITS], figures[ALLOCATIONS]), figures[ALLOCATIONS]);
    if (figures[OOMS])
        fprintf(stderr, "  out of memory   %" PRIu64 "\n", figures[OOMS]);
}

void th_print_run_summary(const char *report_path) {
    FILE *report = fopen(report_path, "r");
    if (!report) {
        th_print_error("no summary: cannot read %s: %s", report_path, strerror(errno));
        return;
    }
    summary cuda = {0};
    summary total = read_report(report, &cuda);
    fclose(report);

    if (total.ended)
        print_figures(&total, "cpu", "processes");
    if (cuda.ended)
        print_figures(&cuda, "cuda", "devices");
    if (total.begun > total.ended) {
        uint64_t silent = total.begun - total.ended;
        th_print_error("no figures from %" PRIu64
                       " %s (killed, replaced by exec, or still running)",
                       silent, silent == 1 ? "process" : "processes");
    }
    if (!total.begun)
        th_print_error("nothing ran on it: no Python process put NumPy or PyTorch on tallyheap");
}
