/* Times pairs of an allocation and its free on a warm cache, each on the next of STREAMS streams.
 * None of them is the default stream. */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>

static uint64_t stream_count, block_size, pair_count;

static void run_pairs(void) {
    const uint64_t size = block_size, streams = stream_count;
    uint32_t index = 0;
    for (uint64_t left = pair_count; left > 0; left--) {
        index = index < streams ? index + 1 : 1;
        void *stream = th_standin_stream(index);
        subject_free(subject_alloc(size, stream), size, stream);
    }
}

__attribute__((noinline)) static double measured_turns(void) {
    const double started = seconds_now();
    run_pairs();
    return seconds_now() - started;
}

static void *work(void *unused) {
    run_pairs();
    th_standin.counts = (th_standin_counts){0};
    const double seconds = measured_turns();
    printf("{\"operations\": %" PRIu64 ", ", 2 * pair_count);
    finish_report(seconds);
    return unused;
}

void run_turns(char **arguments) {
    stream_count = parse_count(arguments[0]);
    if (stream_count < 1 || stream_count >= TH_STANDIN_MAX_STREAMS)
        bench_die("STREAMS is from 1 to 1023");
    block_size = parse_count(arguments[1]);
    pair_count = parse_count(arguments[2]) / 2;
    pthread_join(start_thread(work, NULL), NULL);
}
