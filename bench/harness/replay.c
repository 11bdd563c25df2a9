/* Replays a trace PASSES times, and prints a line of JSON for each pass that completes. As in
 * `tallyheap replay`, work is launched after each allocation and before each free. */
#include "events.h"
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

static flat_event *events;
static size_t event_count;
static void **blocks;
static uint64_t passes;

static void load(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status) != 0)
        bench_die("cannot open the events file");
    event_count = (size_t)status.st_size / sizeof *events;
    events = zeroed(event_count, sizeof *events);
    if (fread(events, sizeof *events, event_count, file) != event_count)
        bench_die("cannot read the events file");
    (void)fclose(file);
    size_t last_block = 0;
    for (size_t i = 0; i < event_count; i++)
        last_block = events[i].block > last_block ? events[i].block : last_block;
    blocks = zeroed(last_block + 1, sizeof *blocks);
}

static void play(void) {
    void **const live = blocks;
    for (const flat_event *event = events, *end = events + event_count; event < end; event++) {
        void *stream = standin_stream(event->stream);
        if (event->frees) {
            standin_launch(event->stream);
            subject_free(live[event->block], event->size, stream);
        } else {
            live[event->block] = subject_alloc(event->size, stream);
            standin_launch(event->stream);
        }
    }
}

/* The last pass has a name of its own, for callgrind. */
__attribute__((noinline)) static double measured_pass(void) {
    play();
    return seconds_now();
}

static void report_pass(double seconds) {
    const standin_counts *counts = &standin.counts;
    printf("{\"seconds\": %.9f, \"peak_committed\": %" PRIu64 ", \"driver_calls\": %" PRIu64,
           seconds, standin.peak, standin_driver_calls(counts));
#define PRINT_COUNT(name) printf(", \"" #name "\": %" PRIu64, counts->name);
    STANDIN_CALLS(PRINT_COUNT)
    PRINT_COUNT(unmapped_extents)
    PRINT_COUNT(opened_extents)
    PRINT_COUNT(host_waits)
    puts("}");
    standin.counts = (standin_counts){0};
}

static void *work(void *unused) {
    for (uint64_t pass = 1; pass <= passes; pass++) {
        const double started = seconds_now();
        if (pass < passes)
            play();
        report_pass((pass < passes ? seconds_now() : measured_pass()) - started);
    }
    return unused;
}

void run_replay(char **arguments) {
    load(arguments[0]);
    passes = parse_count(arguments[1]);
    standin.lag = parse_count(arguments[2]);
    pthread_join(start_thread(work, NULL), NULL);
}
