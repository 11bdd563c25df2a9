/* What every benchmark program needs. */
#include "harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { EXIT_OUT_OF_MEMORY = 3 };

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
        bench_die("an argument is not a count");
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

void set_up_device(char **arguments) {
    th_standin.capacity = th_standin.room = parse_count(arguments[0]);
    th_standin.is_never_touched = true;
    th_standin.lacks_virtual_memory = strcmp(arguments[1], "plain") == 0;
}

void finish_report(double seconds) {
    const th_standin_counts *counts = &th_standin.counts;
    printf("\"seconds\": %.9f", seconds);
#define PRINT_FIGURE(name, value) printf(", \"" name "\": %" PRIu64, value);
#define PRINT_COUNT(name) PRINT_FIGURE(#name, counts->name)
    PRINT_FIGURE("peak_committed", th_standin.bytes.peak)
    PRINT_FIGURE("peak_addresses", th_standin.addresses.peak)
    PRINT_FIGURE("peak_mappings", th_standin.mappings.peak)
    PRINT_FIGURE("driver_calls", th_standin_driver_calls(counts))
    TH_STANDIN_CALLS(PRINT_COUNT)
    PRINT_COUNT(unmapped_extents)
    PRINT_COUNT(opened_extents)
    PRINT_COUNT(host_waits)
    puts("}");
    th_standin.counts = (th_standin_counts){0};
}
