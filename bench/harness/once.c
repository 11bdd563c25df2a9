/* Plays a file of events once, from an empty cache, and prints a line of JSON for each of PARTS
 * equal parts. A part that runs out of memory has its line too, which is then the last. */
#include "playback.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static playback trace;
static uint64_t parts, played, reported;
static th_standin_gauge requested;
static double started;
static bool is_playing;

static void report_part(void) {
    if (!is_playing)
        return;
    const double seconds = seconds_now() - started;
    printf("{\"operations\": %" PRIu64 ", \"requested\": %" PRIu64 ", \"peak_requested\": %" PRIu64
           ", ",
           played - reported, requested.current, requested.peak);
    finish_report(seconds);
    reported = played;
    is_playing = false;
}

static void play_until(uint64_t end) {
    is_playing = true;
    started = seconds_now();
    for (; played < end; played++) {
        const flat_event *event = &trace.events[played];
        play_event(event, trace.blocks);
        if (event->frees)
            requested.current -= event->size;
        else
            th_standin_add(&requested, event->size);
    }
}

static void *work(void *unused) {
    for (uint64_t part = 1; part <= parts; part++) {
        play_until(trace.count * part / parts);
        report_part();
    }
    return unused;
}

void run_once(char **arguments) {
    trace = load_playback(arguments[0]);
    parts = parse_count(arguments[1]);
    th_standin.lag = parse_count(arguments[2]);
    if (atexit(report_part) != 0)
        bench_die("cannot register the last report");
    pthread_join(start_thread(work, NULL), NULL);
}
