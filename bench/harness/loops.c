/* Times allocations and frees on a warm cache.
 *
 * Each step frees one of LIVE blocks, chosen at random, and allocates another with a size that is
 * log-uniform from SMALLEST to LARGEST. With LIVE 0, a step allocates SMALLEST bytes and frees
 * them. */
#include "harness.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SIZE_CHOICES = 1 << 16, MAX_THREADS = 64 };

typedef struct slot {
    void *block;
    uint64_t size;
} slot;

typedef struct worker {
    pthread_t thread;
    uint64_t random;
    slot *slots;
    double started, finished;
} worker;

/* Taken while every thread stands still. */
typedef struct reading {
    int64_t resident_bytes;
    uint64_t driver_calls;
} reading;

static uint64_t live_per_thread, steps_per_thread;
static uint64_t sizes[SIZE_CHOICES];
static pthread_barrier_t barrier;
static reading when_empty, when_filled, when_warm;

/* A linear congruential step: cheap, so that the harness adds few instructions. */
static uint64_t next_random(uint64_t state) {
    return state * UINT64_C(6364136223846793005) + 1;
}

static void fill_slot(slot *place, uint64_t random) {
    place->size = sizes[(random >> 16) % SIZE_CHOICES];
    place->block = subject_alloc(place->size, NULL);
}

static void run_pairs(uint64_t steps) {
    const uint64_t size = sizes[0];
    for (; steps > 0; steps--)
        subject_free(subject_alloc(size, NULL), size, NULL);
}

static void run_mix(worker *self, uint64_t steps) {
    const uint64_t live = live_per_thread;
    slot *const slots = self->slots;
    uint64_t random = self->random;
    for (; steps > 0; steps--) {
        random = next_random(random);
        slot *place = &slots[((random >> 32) * live) >> 32];
        subject_free(place->block, place->size, NULL);
        fill_slot(place, random);
    }
    self->random = random;
}

static void run_steps(worker *self, uint64_t steps) {
    if (live_per_thread == 0)
        run_pairs(steps);
    else
        run_mix(self, steps);
}

__attribute__((noinline)) static void measured_steps(worker *self) {
    self->started = seconds_now();
    run_steps(self, steps_per_thread);
    self->finished = seconds_now();
}

/* Anonymous pages only, which leaves out code. Not every peer takes its records from malloc. */
static int64_t resident_bytes(void) {
    int64_t resident = 0, shared = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || fscanf(file, "%*d %" SCNd64 " %" SCNd64, &resident, &shared) != 2)
        bench_die("cannot read /proc/self/statm");
    (void)fclose(file);
    return (resident - shared) * sysconf(_SC_PAGESIZE);
}

static void take_reading(reading *taken) {
    if (pthread_barrier_wait(&barrier) != 0)
        *taken = (reading){resident_bytes(), th_standin_driver_calls(&th_standin.counts)};
    pthread_barrier_wait(&barrier);
}

static void *work(void *argument) {
    worker *self = argument;
    self->slots = zeroed(live_per_thread, sizeof(slot));
    /* Makes the harness's own pages resident before the first reading. */
    memset(self->slots, 1, live_per_thread * sizeof(slot));
    take_reading(&when_empty);
    for (uint64_t i = 0; i < live_per_thread; i++) {
        self->random = next_random(self->random);
        fill_slot(&self->slots[i], self->random);
    }
    take_reading(&when_filled);
    run_steps(self, steps_per_thread > live_per_thread ? steps_per_thread : live_per_thread);
    take_reading(&when_warm);
    measured_steps(self);
    return NULL;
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
        workers[i].thread = start_thread(work, &workers[i]);
    }
    double started = INFINITY, finished = 0;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        started = fmin(started, workers[i].started);
        finished = fmax(finished, workers[i].finished);
    }
    return finished - started;
}

void run_loop(char **arguments) {
    const uint64_t threads = parse_count(arguments[3]);
    if (threads < 1 || threads > MAX_THREADS)
        bench_die("THREADS is from 1 to 64");
    live_per_thread = parse_count(arguments[0]) / threads;
    steps_per_thread = parse_count(arguments[4]) / 2 / threads;
    fill_sizes(parse_count(arguments[1]), parse_count(arguments[2]));

    const double seconds = run_threads((unsigned)threads);
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.9f, \"driver_calls\": %" PRIu64
           ", \"host_bytes_filled\": %" PRId64 ", \"host_bytes_warm\": %" PRId64 "}\n",
           2 * steps_per_thread * threads, seconds,
           th_standin_driver_calls(&th_standin.counts) - when_warm.driver_calls,
           when_filled.resident_bytes - when_empty.resident_bytes,
           when_warm.resident_bytes - when_empty.resident_bytes);
}
