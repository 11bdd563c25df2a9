#include "cli/run_summary.h"

#include "base/size_text.h"
#include "cli/output.h"

#include <errno.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    PEAK_REQUESTED,
    PEAK_COMMITTED,
    ALLOCATIONS,
    CACHE_HITS,
    OOMS,
    REPLAY_COMMITTED,
    REPLAY_REQUESTED,
    FIGURE_COUNT
};

typedef struct summary {
    char kind[16];
    uint64_t ended;
    bool is_observed;
    /* Peaks are those of the largest process: they fall at different times, and forked processes
     * share pages, so a sum would mean nothing. Counts are sums. */
    uint64_t figures[FIGURE_COUNT];
} summary;

typedef struct run {
    summary kinds[16]; /* "cpu" first, then as they come */
    uint64_t begun, adapters_ended;
    void *adapted; /* a tsearch tree of process ids */
} run;

static void add_process(summary *total, char *text) {
    uint64_t figures[FIGURE_COUNT] = {0};
    for (int i = 0; i < FIGURE_COUNT && *text != '\n'; i++)
        figures[i] = strtoull(text, &text, 10);
    if (*text != '\n')
        return; /* cut short by a full disk */
    total->ended++;
    bool is_largest = figures[PEAK_REQUESTED] > total->figures[PEAK_REQUESTED];
    for (int i = 0; i < FIGURE_COUNT; i++)
        if (i >= ALLOCATIONS && i <= OOMS)
            total->figures[i] += figures[i];
        else if (is_largest)
            total->figures[i] = figures[i];
}

static int by_value(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void read_line(run *whole, char *line) {
    const char *source = strsep(&line, " "), *pid = strsep(&line, " "), *kind = strsep(&line, " ");
    const void *key = th_pointer_to(pid ? strtoull(pid, NULL, 10) : 0);
    if (strcmp(source, "begin") == 0) {
        whole->begun++;
        (void)tsearch(key, &whole->adapted, by_value);
    }
    bool is_observer = strcmp(source, "observer") == 0;
    bool is_adapter = is_observer || strcmp(source, "adapter") == 0;
    if (!line || (!is_adapter && tfind(key, &whole->adapted, by_value)))
        return;
    whole->adapters_ended += is_adapter && strcmp(kind, "cpu") == 0;
    for (summary *each = whole->kinds; each < whole->kinds + TH_COUNT(whole->kinds); each++) {
        if (!*each->kind)
            (void)snprintf(each->kind, sizeof each->kind, "%s", kind);
        if (strcmp(each->kind, kind) == 0) {
            each->is_observed |= is_observer;
            add_process(each, line);
            return;
        }
    }
}

static void keep_key(void *key) {
    (void)key;
}

/* Rounded down, so that 100.0% means all. */
static double percent(uint64_t part, uint64_t whole) {
    return whole ? (double)(uint64_t)(1000.0 * (double)part / (double)whole) / 10 : 0;
}

static void print_replay(const uint64_t *figures) {
    fprintf(stderr, "  on tallyheap    %s committed, by a replay",
            TH_SIZE(figures[REPLAY_COMMITTED]));
    if (figures[REPLAY_REQUESTED] != figures[PEAK_REQUESTED])
        fprintf(stderr, " of only the part of the job that peaks at %s requested",
                TH_SIZE(figures[REPLAY_REQUESTED]));
    fputc('\n', stderr);
}

static void print_figures(const summary *total, const char *parts) {
    const uint64_t *figures = total->figures;
    fprintf(stderr, "tallyheap: %s memory", total->kind);
    if (total->ended > 1)
        fprintf(stderr, " of %" PRIu64 " %s (peaks of the largest)", total->ended, parts);
    fprintf(stderr, "%s\n", total->is_observed ? ", observed on the program's own allocator" : "");
    fprintf(stderr, "  peak requested  %s\n", TH_SIZE(figures[PEAK_REQUESTED]));
    /* What malloc holds is unknown. */
    if (total->is_observed && strcmp(total->kind, "cpu") == 0) {
        fprintf(stderr, "  allocations     %" PRIu64 "\n", figures[ALLOCATIONS]);
    } else {
        fprintf(stderr, "  peak committed  %s\n", TH_SIZE(figures[PEAK_COMMITTED]));
        if (figures[PEAK_COMMITTED])
            fprintf(stderr, "  efficiency      %.1f%%\n",
                    percent(figures[PEAK_REQUESTED], figures[PEAK_COMMITTED]));
        fprintf(stderr, "  cache hits      %.1f%% of %" PRIu64 " allocations\n",
                percent(figures[CACHE_HITS], figures[ALLOCATIONS]), figures[ALLOCATIONS]);
    }
    if (figures[OOMS])
        fprintf(stderr, "  out of memory   %" PRIu64 "\n", figures[OOMS]);
    if (figures[REPLAY_COMMITTED])
        print_replay(figures);
}

void th_print_run_summary(const char *report_path) {
    FILE *report = fopen(report_path, "r");
    if (!report) {
        th_print_error("no summary: cannot read %s: %s", report_path, strerror(errno));
        return;
    }
    run whole = {.kinds[0].kind = "cpu"};
    for (char line[256]; fgets(line, sizeof line, report);)
        read_line(&whole, line);
    fclose(report);
    tdestroy(whole.adapted, keep_key);

    bool has_run = whole.begun > 0;
    for (size_t i = 0; i < TH_COUNT(whole.kinds); i++) {
        if (whole.kinds[i].ended)
            print_figures(&whole.kinds[i], i ? "devices" : "processes");
        has_run |= whole.kinds[i].ended > 0;
    }
    if (whole.begun > whole.adapters_ended) {
        uint64_t silent = whole.begun - whole.adapters_ended;
        th_print_error("no figures from %" PRIu64
                       " %s (killed, replaced by exec, or still running)",
                       silent, silent == 1 ? "process" : "processes");
    }
    if (!has_run)
        th_print_error(
            "nothing ran on it: no Python process imported NumPy, PyTorch or ONNX "
            "Runtime under it, and no other program reported an allocation as it exited");
}
