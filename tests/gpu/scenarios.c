/* Blocks that change hands while kernels still use them. */
#include "rig.h"

#include <tallyheap/streams.h>

/* Such an allocation has waited, in the pool or in the driver, and nothing raced with it. */
static const char waited[] = "the allocation returned only after the earlier work had ended";

static void order_after(void *earlier, void *later) {
    void *event = work_record_event(earlier);
    work_wait(later, event);
    work_destroy_event(event);
}

static void compare_on_consumer(pattern block) {
    order_after(producer, consumer);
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

/* Each scenario returns what went wrong apart from the data, or NULL. */

/* The consumer reads a block late, and the producer writes to its next block at once. */
static const char *race_for_a_block(void (*give_back)(pattern), bool is_reused) {
    const pattern first = take_written(producer, BLOCK, 1);
    work_stall(consumer);
    compare_on_consumer(first);
    give_back(first);
    const pattern second = take_written(producer, BLOCK, 2);
    const bool was_running = work_is_running(consumer);
    compare(producer, second);
    work_finish(producer);
    work_release();
    work_finish(consumer);
    give(second);
    if (was_running && is_reused != (first.start == second.start))
        return is_reused ? "the block was not reused at once" : "a pending block was reused";
    return was_running ? NULL : waited;
}

static const char *undeclared_use(void) {
    return race_for_a_block(give, true);
}

static const char *declared_use(void) {
    return race_for_a_block(give_with_declared_use, false);
}

static const char *free_after_event(void) {
    if (card_backend().stream_wait == NULL)
        return inconclusive("on this chip the host waits for the event");
    return race_for_a_block(give_after_consumer, true);
}

/* As programs for PyTorch do: the use is not declared, and the producer waits for it only after the
 * free, and after a third stream has asked for memory. True if that allocation did not wait. */
static bool wait_late(void) {
    const pattern first = take_written(producer, BLOCK, 1);
    work_finish(producer);
    work_stall(consumer);
    compare_on_consumer(first);
    give(first);
    const pattern second = take_written(outsider, BLOCK, 2);
    const bool was_running = work_is_running(consumer);
    compare(outsider, second);
    work_finish(outsider);
    order_after(consumer, producer);
    work_release();
    give(second);
    return was_running;
}

static const char *late_wait(void) {
    return wait_late() ? NULL : waited;
}

static const char *late_wait_when_short(void) {
    return wait_late() ? "the memory changed stream while the device had work" : NULL;
}

static const char *heavy_reuse(void) {
    enum { STEPS = 300, STEPS_PER_STALL = 100 };
    for (uint32_t step = 0; step < STEPS; step++) {
        if (step % STEPS_PER_STALL == 0)
            work_stall(consumer);
        const uint64_t size = (UINT64_C(4096) << step * 7 % 12) + 4 * step;
        const pattern block = take_written(producer, size, step);
        compare_on_consumer(block);
        (step % 3 == 0 ? give_after_consumer : give_with_declared_use)(block);
    }
    return books().num_retries > 0 ? NULL : inconclusive("the limit was never reached");
}

static const char *graph_capture(void) {
    enum { LAUNCHES = 3, TEMPORARIES = 2 };
    if (!work_can_capture(producer))
        return inconclusive("this chip cannot capture");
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

static bool maps_twice(void) {
    return (card_backend().flags & TALLY_BACKEND_ALIASING) != 0;
}

/* A device that cannot map an extent twice moves it, which has to wait for the earlier work. */
static const char *stitch_for(void *stream) {
    if (card_backend().reserve == NULL)
        return inconclusive("the device has no virtual memory");
    const comb row = take_comb(0);
    work_stall(producer);
    for (size_t i = 0; i < HOLES; i++) {
        compare(producer, row.freed[i]);
        give(row.freed[i]);
    }
    const bool had_work = work_is_running(producer);
    const int64_t before = books().committed.all.current;
    const pattern large = take(stream, HOLES * BLOCK, 2 * HOLES);
    /* After the allocation, and before any new work that would keep the stream running. */
    const bool was_running = work_is_running(producer);
    work_write(stream, large);
    const int64_t growth = books().committed.all.current - before;
    compare(stream, large);
    work_finish(stream);
    give(large);
    give_rest_of(&row);
    if (growth >= (int64_t)(HOLES * BLOCK))
        return "the pool grew instead";
    if (!maps_twice())
        return had_work ? NULL : inconclusive("the earlier work ended before the allocation");
    return was_running ? NULL : waited;
}

static const char *stitching(void) {
    return stitch_for(producer);
}

static const char *stitching_across_streams(void) {
    return stitch_for(consumer);
}

/* A comb fills this limit. Without host_wait:False the pool could let the work end first. */
#define FULL "limit:256MiB,host_wait:False"

static const scenario scenarios[] = {
    /* Without it, the others could pass on streams that never overtake each other. */
    {"control: a use that is not declared sees wrong data", undeclared_use, NULL, true},
    {"declared use", declared_use, NULL, false},
    {"free after an event", free_after_event, NULL, false},
    {"a late wait by PyTorch's rule, with room", late_wait, "undeclared_uses:True", false},
    {"a late wait by PyTorch's rule, at the limit", late_wait_when_short,
     "undeclared_uses:True,limit:32MiB", false},
    {"heavy reuse under a limit", heavy_reuse, "limit:64MiB", false},
    {"graph capture in a private pool", graph_capture, NULL, false},
};

static const scenario second_mappings[] = {
    /* Where extents move, this would unmap memory under the work, and fault the device. */
    {"control: a late wait sees wrong data by C's rule", late_wait, "limit:32MiB", true},
    {"page stitching under running work, with room", stitching, NULL, false},
    {"page stitching under running work, at the limit", stitching, FULL, false},
    {"page stitching for another stream", stitching_across_streams, FULL, false},
};

static const scenario moves[] = {
    {"pages move after running work, at the limit", stitching, "limit:256MiB", false},
    {"pages move for another stream", stitching_across_streams, "limit:256MiB", false},
};

int check_kernels(void) {
    const int failed = run_scenarios(scenarios, COUNT_OF(scenarios));
    return failed + (maps_twice() ? run_scenarios(second_mappings, COUNT_OF(second_mappings))
                                  : run_scenarios(moves, COUNT_OF(moves)));
}
