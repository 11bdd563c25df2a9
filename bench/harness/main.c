#include "harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { EXIT_OUT_OF_MEMORY = 3 };

static const char usage[] = "the arguments are CAPACITY virtual|plain, and then either\n"
                            "  loop LIVE SMALLEST LARGEST THREADS OPERATIONS\n"
                            "  replay EVENTS_FILE PASSES LAG";

void bench_die(const char *reason) {
    (void)fprintf(stderr, "benchmark failed: %s\n", reason);
    exit(EXIT_FAILURE);
}

void bench_out_of_memory(void) {
    (void)fprintf(stderr, "out of memory\n");
    exit(EXIT_OUT_OF_MEMORY);
}

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

uint64_t parse_count(const char *text) {
    char *end;
    const uint64_t count = strtoull(text, &end, 10);
    if (end == text || *end != '\0')
        bench_die(usage);
    return count;
}

void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory)
        bench_die("no host memory for the harness");
    return memory;
}

pthread_t start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, work, argument) != 0)
        bench_die("cannot start a thread");
    return thread;
}

int main(int argc, char **argv) {
    const bool loops = argc == 4 + LOOP_ARGUMENTS && strcmp(argv[3], "loop") == 0;
    const bool replays = argc == 4 + REPLAY_ARGUMENTS && strcmp(argv[3], "replay") == 0;
    if (!loops && !replays)
        bench_die(usage);
    standin.capacity = parse_count(argv[1]);
    standin.lacks_virtual_memory = strcmp(argv[2], "plain") == 0;
    subject_open();
    (loops ? run_loop : run_replay)(argv + 4);
    return 0;
}
