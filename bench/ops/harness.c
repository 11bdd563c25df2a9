/* Times allocations and frees on a warm cache.
 *
 * Each step frees one of LIVE blocks, chosen at random, and allocates another with a size that is
 * log-uniform from SMALLEST to LARGEST. With LIVE 0, a step allocates SMALLEST bytes and frees
 * them. `valgrind --tool=callgrind --toggle-collect=measured_steps` counts the timed steps alone.
 */
#include "subject.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SIZE_CHOICES = 1 << 16, MAX_THREADS = 64 };

typedef struct worker {
    pthread_t thread;
    uint64_t random;
    void **blocks;
    double started, finished;
} worker;

static uint64_t live_per_thread, steps_per_thread;
static uint64_t sizes[SIZE_CHOICES];
static pthread_barrier_t barrier;
static int64_t driver_allocs_when_warm;

void bench_die(const char *reason) {
    fprintf(stderr, "benchmark failed: %s\n", reason);
    exit(1);
}

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* A linear congruential step: cheap, so that the harness adds few instructions. */
static uint64_t next_random(uint64_t state) {
    return state * UINT64_C(6364136223846793005) + 1;
}

static uint64_t random_size(uint64_t random) {
    return sizes[(uint16_t)(random >> 16)];
}

static void run_pairs(void) {
    const uint64_t size = sizes[0];
    for (uint64_t left = steps_per_thread; left > 0; left--)
        subject_free(subject_alloc(size));
}

static void run_mix(worker *self) {
    const uint64_t live = live_per_thread;
    void **const blocks = self->blocks;
    uint64_t random = self->random;
    for (uint64_t left = steps_per_thread; left > 0; left--) {
        random = next_random(random);
        void **slot = &blocks[((random >> 32) * live) >> 32];
        subject_free(*slot);
        *slot = subject_alloc(random_size(random));
    }
    self->random = random;
}

static void run_steps(worker *self) {
    if (live_per_thread == 0)
        run_pairs();
    else
        run_mix(self);
}

__attribute__((noinline)) static void measured_steps(worker *self) {
    self->started = seconds_now();
    run_steps(self);
    self->finished = seconds_now();
}

static void *work(void *argument) {
    worker *self = argument;
    self->blocks = calloc(live_per_thread + 1, sizeof *self->blocks);
    if (!self->blocks)
        bench_die("no memory for the list of blocks");
    for (uint64_t i = 0; i < live_per_thread; i++) {
        self->random = next_random(self->random);
        self->blocks[i] = subject_alloc(random_size(self->random));
    }
    run_steps(self);
    if (pthread_barrier_wait(&barrier) != 0)
        driver_allocs_when_warm = subject_driver_allocs();
    pthread_barrier_wait(&barrier);
    measured_steps(self);
    return NULL;
}

static uint64_t parse_count(const char *text) {
    char *end;
    const uint64_t count = strtoull(text, &end, 10);
    if (end == text || *end != '\0')
        bench_die("every argument is a whole number");
    return count;
}

static void fill_sizes(uint64_t smallest, uint64_t largest) {
    const double ratio = (double)largest / (double)smallest;
    for (int i = 0; i < SIZE_CHOICES; i++)
        sizes[i] = (uint64_t)((double)smallest * pow(ratio, (double)i / (SIZE_CHOICES - 1)));
}

/* Returns the seconds from the first thread's start to the last one's finish. */
static double run_threads(unsigned threads) {
    static worker workers[MAX_THREADS];
    pthread_barrier_init(&barrier, NULL, threads);
    for (unsigned i = 0; i < threads; i++) {
        workers[i].random = i + 1;
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            bench_die("cannot start a thread");
    }
    double started = INFINITY, finished = 0;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        started = fmin(started, workers[i].started);
        finished = fmax(finished, workers[i].finished);
    }
    return finished - started;
}

int main(int argc, char **argv) {
    if (argc != 6)
        bench_die("the arguments are LIVE SMALLEST LARGEST THREADS OPERATIONS");
    const uint64_t threads = parse_count(argv[4]);
    if (threads < 1 || threads > MAX_THREADS)
        bench_die("THREADS is from 1 to 64");
    live_per_thread = parse_count(argv[1]) / threads;
    steps_per_thread = parse_count(argv[5]) / 2 / threads;
    fill_sizes(parse_count(argv[2]), parse_count(argv[3]));

    subject_open();
    const double seconds = run_threads((unsigned)threads);
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.9f, \"driver_allocs\": %" PRId64 "}\n",
           2 * steps_per_thread * threads, seconds,
           subject_driver_allocs() - driver_allocs_when_warm);
    return 0;
}
