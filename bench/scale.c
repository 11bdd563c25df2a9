/* Usage: scale CAPACITY virtual|plain CASE COUNT OPTIONS
 * What an operation of tallyheap costs among COUNT holes, segments, streams, pins or private pools.
 * docs/benchmark-method.md describes the cases. */
#include "harness/harness.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <tallyheap/streams.h>

enum { KIB = 1 << 10, MIB = 1 << 20, LAG = 1000, WARM_PAIRS = 50000, COLD_ROUNDS = 10 };

static tally_allocator *heap;
static uint64_t count, operations;
static void **blocks;

static void require(tally_status status) {
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        bench_out_of_memory();
    if (status != TALLY_OK)
        bench_die(tally_last_error());
    operations++;
}

static void *take(uint64_t size, uint32_t stream) {
    void *block;
    require(tally_alloc(heap, size, 0, th_standin_stream(stream), &block));
    th_standin_launch(stream);
    return block;
}

static void give(void *block, uint32_t stream) {
    th_standin_launch(stream);
    require(tally_free(heap, block));
}

static void fill(uint64_t block_count, uint64_t size) {
    for (uint64_t i = 0; i < block_count; i++)
        blocks[i] = take(size, 1);
}

static void make_holes(void) {
    fill(2 * count, 2 * MIB);
    for (uint64_t i = 0; i < count; i++)
        give(blocks[2 * i], 1);
}

static void outgrow_holes(void) {
    fill(count / 2, 4 * MIB);
}

static void make_idle_segments(void) {
    fill(count, MIB);
    for (uint64_t i = 0; i < count; i++)
        give(blocks[i], 1);
    th_standin.lag = 0;
}

static void fill_on_another_stream(void) {
    for (uint64_t i = 0; i < count; i++)
        take(MIB, 2);
}

static void take_turns(uint64_t pairs, uint64_t size) {
    if (count >= TH_STANDIN_MAX_STREAMS)
        bench_die("the stand-in driver has too few streams");
    for (uint64_t i = 0; i < pairs; i++) {
        const uint32_t stream = (uint32_t)(1 + i % count);
        give(take(size, stream), stream);
    }
}

static void take_small_turns(void) {
    take_turns(WARM_PAIRS, 4 * KIB);
}

static void take_large_turns(void) {
    take_turns(COLD_ROUNDS * count, 48 * MIB);
}

static void make_buffers(void) {
    fill(count, 64 * KIB);
}

static void pin_and_unpin(void) {
    for (uint64_t i = 0; i < count; i++)
        require(tally_pin(heap, blocks[i], 64 * KIB));
    /* Alternately the newest and the oldest, so that no order of search is favoured. */
    for (uint64_t i = 0; i < count; i++)
        require(tally_unpin(heap, blocks[i % 2 ? i / 2 : count - 1 - i / 2], 64 * KIB));
}

static void capture_graphs(void) {
    for (uint64_t i = 0; i < count; i++) {
        tally_private_pool pool;
        require(tally_private_pool_create(heap, &pool));
        require(tally_private_pool_enter(heap, pool, th_standin_stream(1), TALLY_ENTER_TO_CAPTURE));
        give(take(4 * KIB, 1), 1);
        give(take(4 * MIB, 1), 1);
        require(tally_private_pool_leave(heap, th_standin_stream(1)));
    }
}

/* Keeps what the pool does only once out of the smaller count's figure. */
static void start_pool(void) {
    give(take(4 * KIB, 0), 0);
}

typedef struct scale_case {
    const char *name;
    void (*prepare)(void), (*measure)(void);
} scale_case;

static scale_case cases[] = {
    {"holes", make_holes, outgrow_holes},
    {"segments", make_idle_segments, fill_on_another_stream},
    {"warm-streams", take_small_turns, take_small_turns},
    {"cold-streams", start_pool, take_large_turns},
    {"pins", make_buffers, pin_and_unpin},
    {"private-pools", start_pool, capture_graphs},
};

__attribute__((noinline)) static double measured_case(const scale_case *chosen) {
    const double started = seconds_now();
    chosen->measure();
    return seconds_now() - started;
}

static void *work(void *argument) {
    const scale_case *chosen = argument;
    chosen->prepare();
    operations = 0;
    th_standin.counts = (th_standin_counts){0};
    const double seconds = measured_case(chosen);
    printf("{\"operations\": %" PRIu64 ", ", operations);
    finish_report(seconds);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 6)
        bench_die("the arguments are CAPACITY virtual|plain CASE COUNT OPTIONS");
    set_up_device(argv + 1);
    th_standin.lag = LAG;
    count = parse_count(argv[4]);
    if (count < 2 || count > UINT32_MAX)
        bench_die("COUNT is at least 2, and fits in 32 bits");
    blocks = zeroed(2 * count, sizeof *blocks);
    require(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_CUDA, 0), &heap));
    require(tally_configure(heap, argv[5]));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(argv[3], cases[i].name) == 0)
            return pthread_join(start_thread(work, &cases[i]), NULL);
    bench_die("there is no such case");
}
