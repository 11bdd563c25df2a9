/* Kernels write numbered patterns into blocks, and other kernels count the words that differ. */
#include "scenarios.h"

#include "work.h"

#include <tallyheap/streams.h>

#include <stdio.h>

#define BLOCK (32 * MIB)

static tally_allocator *pool;
static void *producer, *consumer;
static unsigned long long comparisons_queued;

static pattern take_written(void *stream, uint64_t size, uint32_t seed) {
    void *start = NULL;
    MUST(tally_alloc(pool, size, 0, stream, &start));
    const pattern made = {start, size / sizeof(uint32_t), seed};
    work_write(stream, made);
    return made;
}

static void give(pattern block) {
    MUST(tally_free(pool, block.start));
}

static void compare(void *stream, pattern expected) {
    work_compare(stream, expected);
    comparisons_queued++;
}

static void compare_on_consumer(pattern block) {
    void *written = work_record_event(producer);
    work_wait(consumer, written);
    work_destroy_event(written);
    compare(consumer, block);
}

static void give_after_consumer(pattern block) {
    void *event = work_record_event(consumer);
    MUST(tally_free_after(pool, block.start, event));
    work_destroy_event(event);
}

static void give_with_declared_use(pattern block) {
    MUST(tally_declare_use(pool, block.start, consumer));
    give(block);
}

/* The consumer reads a block late, and the producer writes to its next block at once. Returns
 * whether the two had one address. */
static bool race_for_a_block(void (*give_back)(pattern)) {
    const pattern first = take_written(producer, BLOCK, 1);
    work_stall(consumer);
    compare_on_consumer(first);
    give_back(first);
    const pattern second = take_written(producer, BLOCK, 2);
    compare(producer, second);
    work_finish(producer);
    work_finish(consumer);
    give(second);
    return first.start == second.start;
}

/* Each scenario returns what went wrong apart from the data, or NULL. */

static const char *undeclared_use(void) {
    return race_for_a_block(give) ? NULL : "the block was not reused on its own stream";
}

static const char *declared_use(void) {
    (void)race_for_a_block(give_with_declared_use);
    return NULL;
}

static const char *free_after_event(void) {
    return race_for_a_block(give_after_consumer) ? NULL : "the block was not reused at once";
}

static const char *heavy_reuse(void) {
    enum { STEPS = 300, STEPS_PER_STALL = 100 };
    MUST(tally_configure(pool, "limit:64MiB"));
    for (uint32_t step = 0; step < STEPS; step++) {
        if (step % STEPS_PER_STALL == 0) {
            work_stall(consumer);
        }
        const uint64_t size = (UINT64_C(4096) << step * 7 % 12) + 4 * step;
        const pattern block = take_written(producer, size, step);
        compare_on_consumer(block);
        (step % 3 == 0 ? give_after_consumer : give_with_declared_use)(block);
    }
    return NULL;
}

static const char *graph_capture(void) {
    enum { LAUNCHES = 3, TEMPORARIES = 2 };
    tally_private_pool private_pool = 0;
    MUST(tally_private_pool_create(pool, &private_pool));
    MUST(tally_private_pool_enter(pool, private_pool, producer, TALLY_ENTER_TO_CAPTURE));
    work_begin_capture(producer);
    const pattern output = take_written(producer, BLOCK, 1);
    for (uint32_t i = 0; i < TEMPORARIES; i++) {
        const pattern temporary = take_written(producer, BLOCK, 2 + i);
        work_compare(producer, temporary);
        give(temporary);
    }
    void *graph = work_end_capture(producer);
    MUST(tally_private_pool_leave(pool, producer));

    /* Neither a trim nor a later block may take the memory of the graph's temporaries. */
    MUST(tally_trim(pool));
    const pattern bystander = take_written(producer, BLOCK, 9);
    for (uint32_t i = 0; i < LAUNCHES; i++) {
        work_write(producer, (pattern){output.start, output.words, 10 + i});
        work_launch_graph(graph, producer);
        comparisons_queued += TEMPORARIES;
        compare(producer, output);
        compare(producer, bystander);
    }
    give(output);
    give(bystander);
    MUST(tally_private_pool_release(pool, private_pool));
    return NULL;
}

static const char *stitch_for(void *stream) {
    enum { COUNT = 8 };
    pattern blocks[COUNT];
    /* Otherwise the pool could let the work end first. */
    MUST(tally_configure(pool, "limit:256MiB,host_wait:False"));
    for (uint32_t i = 0; i < COUNT; i++) {
        blocks[i] = take_written(producer, BLOCK, i);
    }
    work_finish(producer);
    work_stall(producer);
    for (size_t i = 0; i < COUNT; i += 2) {
        compare(producer, blocks[i]);
        give(blocks[i]);
    }
    const bool was_running = work_is_running(producer);
    const pattern large = take_written(stream, COUNT / 2 * BLOCK, COUNT);
    compare(stream, large);
    work_finish(stream);
    give(large);
    for (size_t i = 1; i < COUNT; i += 2) {
        compare(producer, blocks[i]);
        give(blocks[i]);
    }
    return was_running ? NULL : "the earlier work ended too soon to prove anything";
}

static const char *stitching(void) {
    return stitch_for(producer);
}

static const char *stitching_across_streams(void) {
    return stitch_for(consumer);
}

typedef struct scenario {
    const char *name;
    const char *(*run)(void);
    bool must_corrupt;
} scenario;

static const scenario scenarios[] = {
    /* Without it, the others could pass on streams that never overtake each other. */
    {"control: a use that is not declared sees wrong data", undeclared_use, true},
    {"declared use", declared_use, false},
    {"free after an event", free_after_event, false},
    {"heavy reuse under a limit", heavy_reuse, false},
    {"graph capture in a private pool", graph_capture, false},
    {"page stitching under running work", stitching, false},
    {"page stitching for another stream", stitching_across_streams, false},
};

static bool passes(const scenario *tried, tally_device device) {
    MUST(tally_pool_create(device, NULL, &pool));
    comparisons_queued = 0;
    const char *trouble = tried->run();
    const comparisons found = work_collect();
    if (found.blocks != comparisons_queued) {
        trouble = "not every comparison ran";
    } else if ((found.wrong_words > 0) != tried->must_corrupt) {
        trouble = tried->must_corrupt ? "the streams did not race" : "data was corrupted";
    }
    MUST(tally_verify(pool));
    MUST(tally_allocator_destroy(pool));
    printf("%-8s %s (%llu compared, %llu wrong words)%s%s\n", trouble ? "failed" : "passed",
           tried->name, found.blocks, found.wrong_words, trouble ? ": " : "",
           trouble ? trouble : "");
    return trouble == NULL;
}

int run_scenarios(tally_device device) {
    int failed = 0;
    producer = work_create_stream();
    consumer = work_create_stream();
    for (size_t i = 0; i < sizeof scenarios / sizeof scenarios[0]; i++) {
        failed += !passes(&scenarios[i], device);
    }
    return failed;
}
