/* The host's time for a warm allocation and its free, with no kernel in between. */
#include "scenarios.h"
#include "work.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { BATCHES = 9, MOST_CYCLES = 1 << 16 };
#define BATCH_SECONDS 0.005

static tally_allocator *pool;

static void cycle_tallyheap(size_t size, void *stream) {
    void *block = NULL;
    MUST(tally_alloc(pool, size, 0, stream, &block));
    MUST(tally_free(pool, block));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static double time_batch(const contender *who, size_t size, void *stream, int cycles) {
    const double start = now();
    for (int i = 0; i < cycles; i++) {
        who->cycle(size, stream);
    }
    const double seconds = now() - start;
    work_finish(stream);
    return seconds;
}

static int ascending(const void *left, const void *right) {
    const double a = *(const double *)left;
    const double b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median_nanoseconds(const contender *who, size_t size, void *stream) {
    int cycles = 1;
    (void)time_batch(who, size, stream, cycles); /* fills the cache */
    while (cycles < MOST_CYCLES && time_batch(who, size, stream, cycles) < BATCH_SECONDS) {
        cycles *= 2;
    }
    double batches[BATCHES];
    for (int i = 0; i < BATCHES; i++) {
        batches[i] = time_batch(who, size, stream, cycles);
    }
    qsort(batches, BATCHES, sizeof batches[0], ascending);
    return batches[BATCHES / 2] / cycles * 1e9;
}

void print_timing(tally_device device) {
    static const size_t sizes[] = {4096, MIB, 64 * MIB};
    contender contenders[1 + MOST_PEERS] = {{"tallyheap", cycle_tallyheap}};
    const size_t count = 1 + work_list_peers(contenders + 1);
    void *stream = work_create_stream();
    MUST(tally_pool_create(device, NULL, &pool));
    printf("\nNanoseconds on the host for a warm allocation and its free, median of %d batches\n",
           BATCHES);
    printf("%-16s %12s %12s %12s\n", "", "4 KiB", "1 MiB", "64 MiB");
    for (size_t i = 0; i < count; i++) {
        printf("%-16s", contenders[i].name);
        for (size_t j = 0; j < sizeof sizes / sizeof sizes[0]; j++) {
            printf(" %12.0f", median_nanoseconds(&contenders[i], sizes[j], stream));
        }
        putchar('\n');
    }
    MUST(tally_allocator_destroy(pool));
}
