/* The host's time for a warm allocation and its free, with no kernel in between. */
#include "parts.h"
#include "stopwatch.h"
#include "work.h"

#include <stdio.h>

enum { BATCHES = 9, MOST_CYCLES = 1 << 16 };
#define BATCH_SECONDS 0.005

static tally_allocator *pool;

static void cycle_tallyheap(size_t size, void *stream) {
    void *block = NULL;
    MUST(tally_alloc(pool, size, 0, stream, &block));
    MUST(tally_free(pool, block));
}

static double time_batch(const contender *who, size_t size, void *stream, int cycles) {
    const double start = seconds_now();
    for (int i = 0; i < cycles; i++)
        who->cycle(size, stream);
    const double seconds = seconds_now() - start;
    work_finish(stream);
    return seconds;
}

static double median_nanoseconds(const contender *who, size_t size, void *stream) {
    int cycles = 1;
    (void)time_batch(who, size, stream, cycles); /* fills the cache */
    while (cycles < MOST_CYCLES && time_batch(who, size, stream, cycles) < BATCH_SECONDS)
        cycles *= 2;
    double batches[BATCHES];
    for (int i = 0; i < BATCHES; i++)
        batches[i] = time_batch(who, size, stream, cycles);
    return median_of(batches, BATCHES) / cycles * 1e9;
}

int time_warm_operations(void) {
    static const size_t sizes[] = {4096, MIB, 64 * MIB};
    contender contenders[1 + MOST_PEERS] = {{"tallyheap", cycle_tallyheap}};
    const size_t count = 1 + work_list_peers(contenders + 1);
    void *stream = work_create_stream();
    MUST(tally_pool_create(CARD, NULL, &pool));
    printf("\n| Allocation and free, ns | 4 KiB | 1 MiB | 64 MiB |\n| --- | --- | --- | --- |\n");
    for (size_t i = 0; i < count; i++) {
        printf("| %s |", contenders[i].name);
        for (size_t j = 0; j < COUNT_OF(sizes); j++)
            printf(" %.0f |", median_nanoseconds(&contenders[i], sizes[j], stream));
        putchar('\n');
    }
    putchar('\n');
    tally_stats stats = TALLY_INIT(tally_stats);
    MUST(tally_get_stats(pool, &stats));
    MUST(tally_allocator_destroy(pool));
    const bool was_warm = stats.num_allocs - stats.num_cache_hits <= (int64_t)COUNT_OF(sizes);
    return conclude("only the first allocation of each size calls the driver",
                    was_warm ? NULL : "later ones did too");
}
