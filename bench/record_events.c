/* Prints what recording adds to each event, in nanoseconds: `record-events FILE OPTIONS`. */
#include <tallyheap/events.h>
#include <tallyheap/sim.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LIVE_BLOCKS = 1024, PAIRS = 250000, ROUNDS = 9 };

static void must(tally_status status) {
    if (status != TALLY_OK) {
        fprintf(stderr, "%s\n", tally_last_error());
        exit(1);
    }
}

/* Processor time, that of the writes included, since other work on the machine must not count. */
static double nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

/* Replaces random blocks with ones of up to 1 MiB. */
static double time_per_event(tally_allocator *pool, void **blocks) {
    uint64_t random = 1;
    const double start = nanoseconds();
    for (int i = 0; i < PAIRS; i++) {
        random = random * UINT64_C(6364136223846793005) + 1;
        void **slot = &blocks[(random >> 32) % LIVE_BLOCKS];
        must(tally_free(pool, *slot));
        must(tally_alloc(pool, 1 + (random >> 44), 0, NULL, slot));
    }
    return (nanoseconds() - start) / (2.0 * PAIRS);
}

static int compare(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    static void *blocks[LIVE_BLOCKS];
    tally_device device = 0;
    tally_allocator *pool = NULL;
    must(tally_sim_open(NULL, &device));
    must(tally_default_allocator(device, &pool));
    (void)time_per_event(pool, blocks);
    double added[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        const double plain = time_per_event(pool, blocks);
        must(tally_record_start(argv[1], argv[2]));
        added[round] = time_per_event(pool, blocks) - plain;
        must(tally_record_stop());
    }
    qsort(added, ROUNDS, sizeof *added, compare);
    printf("{\"nanoseconds\": %.1f, \"events\": %d}\n", added[ROUNDS / 2], 2 * PAIRS);
    return 0;
}
