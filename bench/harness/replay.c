/* Replays a trace PASSES times, and prints a line of JSON for each pass that completes. */
#include "playback.h"

#include <stdio.h>

static playback trace;
static uint64_t passes;

static void play(void) {
    void **const blocks = trace.blocks;
    for (const flat_event *event = trace.events, *end = event + trace.count; event < end; event++)
        play_event(event, blocks);
}

/* The last pass has a name of its own, for callgrind. */
__attribute__((noinline)) static double measured_pass(void) {
    play();
    return seconds_now();
}

static void *work(void *unused) {
    for (uint64_t pass = 1; pass <= passes; pass++) {
        const double started = seconds_now();
        if (pass < passes)
            play();
        const double finished = pass < passes ? seconds_now() : measured_pass();
        putchar('{');
        finish_report(finished - started);
    }
    return unused;
}

void run_replay(char **arguments) {
    trace = load_playback(arguments[0]);
    passes = parse_count(arguments[1]);
    th_standin.lag = parse_count(arguments[2]);
    pthread_join(start_thread(work, NULL), NULL);
}
