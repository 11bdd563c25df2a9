/* Real kernels over pooled memory, on the first OpenCL device. */
#include "opencl/kernels.h"
#include "support/random.h"

#include <tallyheap/backend.h>
#include <tallyheap/opencl.h>
#include <tallyheap/streams.h>

#include <stdbool.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORDS = 2 * MIB / sizeof(cl_uint) };

typedef struct bench {
    workshop shop;
    tally_device device;
    tally_allocator *pool;
} bench;

static bench bench_open(const char *options) {
    bench b = {.shop = workshop_on_first_device()};
    assert_ok(tally_opencl_open(b.shop.queues[0], &b.device));
    assert_ok(tally_pool_create(b.device, options, &b.pool));
    return b;
}

static tally_stats stats_of(const bench *b) {
    tally_stats stats = TALLY_INIT(tally_stats);
    assert_ok(tally_get_stats(b->pool, &stats));
    return stats;
}

static void bench_close(bench *b) {
    assert_ok(tally_verify(b->pool));
    assert_ok(tally_trim(b->pool));
    assert_is(stats_of(b).committed.all.current, 0);
    assert_ok(tally_allocator_destroy(b->pool));
    assert_ok(tally_device_close(b->device));
    workshop_close(&b->shop);
}

static void *take(const bench *b, int queue, size_t words) {
    void *block = NULL;
    assert_ok(tally_alloc(b->pool, words * sizeof(cl_uint), 0, b->shop.queues[queue], &block));
    return block;
}

static pattern take_written(const bench *b, int queue, size_t words, cl_uint seed) {
    const pattern made = {take(b, queue, words), words, seed, 0};
    queue_write(&b->shop, queue, made);
    return made;
}

static void free_after_work_of(const bench *b, int queue, void *block) {
    cl_event event = mark(&b->shop, queue);
    assert_ok(tally_free_after(b->pool, block, event));
    assert_cl(clReleaseEvent(event));
}

static void assert_all_right(const bench *b, int64_t blocks) {
    const comparisons found = collect(&b->shop);
    assert_is(found.blocks, blocks);
    assert_is(found.wrong_words, 0);
}

/* Queue 1 is to compare a block of queue 0, but stands behind a gate. */
static pattern block_with_a_late_reader(const bench *b, cl_event *gate) {
    const pattern block = take_written(b, 0, WORDS, 1);
    follow(&b->shop, 1, 0);
    *gate = close_gate(&b->shop, 1);
    queue_compare(&b->shop, 1, block);
    return block;
}

/* Without this, the tests after it could pass on a device that never reorders. */
static void an_undeclared_reader_sees_the_next_owners_data(void **state) {
    (void)state;
    bench b = bench_open(NULL);
    cl_event gate = NULL;
    assert_ok(tally_free(b.pool, block_with_a_late_reader(&b, &gate).start));
    const pattern next = take_written(&b, 0, WORDS, 2);
    assert_cl(clFinish(b.shop.queues[0]));
    open_gate(gate);
    assert_is(collect(&b.shop).wrong_words, WORDS);
    assert_ok(tally_free(b.pool, next.start));
    bench_close(&b);
}

static void a_declared_reader_keeps_the_block_pending(void **state) {
    (void)state;
    bench b = bench_open(NULL);
    cl_event gate = NULL;
    const pattern block = block_with_a_late_reader(&b, &gate);
    assert_ok(tally_declare_use(b.pool, block.start, b.shop.queues[1]));
    assert_ok(tally_free(b.pool, block.start));
    const pattern next = take_written(&b, 0, WORDS, 2);
    assert_cl(clFinish(b.shop.queues[0]));
    assert_is(stats_of(&b).pending.all.current, 2 * MIB);
    open_gate(gate);
    assert_all_right(&b, 1);
    assert_ok(tally_free(b.pool, next.start));
    bench_close(&b);
}

/* Any wait of the host would never end, since the gate opens last. */
static void a_block_freed_after_a_cl_event_is_reused_at_once(void **state) {
    (void)state;
    enum { STEPS = 50 };
    bench b = bench_open(NULL);
    cl_event gate = close_gate(&b.shop, 1);
    for (cl_uint step = 0; step < STEPS; step++) {
        const pattern block = take_written(&b, 0, WORDS, step);
        follow(&b.shop, 1, 0);
        queue_compare(&b.shop, 1, block);
        free_after_work_of(&b, 1, block.start);
    }
    assert_is(stats_of(&b).num_driver_allocs, 1);
    open_gate(gate);
    assert_all_right(&b, STEPS);
    bench_close(&b);
}

typedef struct slot {
    pattern content;
    int owner;
} slot;

/* Frees a block that `reader` was the last to use, in one of the two ways that make this safe. */
static void retire(const bench *b, slot *old, int reader, bool by_event) {
    if (reader != old->owner && by_event) {
        free_after_work_of(b, reader, old->content.start);
    } else {
        assert_ok(tally_declare_use(b->pool, old->content.start, b->shop.queues[reader]));
        assert_ok(tally_free(b->pool, old->content.start));
    }
    old->content.start = NULL;
}

/* Data hops from block to block and from queue to queue, and is compared at the end of its way. */
static void churn(const char *options) {
    enum { SLOTS = 16, STEPS = 4000 };
    bench b = bench_open(options);
    slot slots[SLOTS] = {0};
    uint64_t random = 1;
    int64_t compared = 0;
    for (cl_uint step = 0; step < STEPS + SLOTS; step++) {
        const bool is_ending = step >= STEPS;
        slot *chosen = &slots[is_ending ? step - STEPS : random_below(&random, SLOTS)];
        const int queue = (int)random_below(&random, 2);
        if (chosen->content.start == NULL) {
            const size_t words = (size_t)random_size(&random, 19);
            *chosen = is_ending ? *chosen : (slot){take_written(&b, queue, words, step), queue};
            continue;
        }
        if (queue != chosen->owner)
            follow(&b.shop, queue, chosen->owner);
        slot next = {.owner = queue};
        if (is_ending || random_below(&random, 3) == 0) {
            queue_compare(&b.shop, queue, chosen->content);
            compared++;
        } else {
            void *target = take(&b, queue, chosen->content.words);
            next.content = queue_scramble(&b.shop, queue, target, chosen->content);
        }
        retire(&b, chosen, queue, random_below(&random, 2) == 0);
        *chosen = next;
    }
    assert_all_right(&b, compared);
    const tally_stats stats = stats_of(&b);
    assert_at_least(stats.allocated.all.added, 8 * stats.committed.all.peak);
    bench_close(&b);
}

static void results_hold_under_heavy_reuse(void **state) {
    (void)state;
    churn("limit:32MiB");
}

static void results_hold_when_the_cache_keeps_being_given_back(void **state) {
    (void)state;
    churn("limit:32MiB,cache_limit:4MiB");
}

static void a_device_found_by_name_shares_its_context_through_its_queue(void **state) {
    (void)state;
    tally_device device = 0;
    tally_stream queue = NULL;
    pattern block = {.words = WORDS, .seed = 7};
    assert_ok(tally_device_find("opencl", &device));
    assert_true(device == TALLY_DEVICE(TALLY_KIND_OPENCL, 0));
    assert_ok(tally_opencl_get_queue(device, &queue));
    bench b = {.shop = workshop_beside(queue)};
    assert_ok(tally_default_alloc(device, 2 * MIB, 0, b.shop.queues[1], &block.start));
    queue_write(&b.shop, 1, block);
    queue_compare(&b.shop, 1, block);
    assert_ok(tally_default_free(block.start));
    assert_ok(tally_device_close(device));
    assert_all_right(&b, 1);
    workshop_close(&b.shop);
}

static void a_block_above_the_drivers_bound_is_refused(void **state) {
    (void)state;
    bench b = bench_open(NULL);
    cl_ulong largest = 0;
    void *block = NULL;
    assert_cl(clGetDeviceInfo(b.shop.device, CL_DEVICE_MAX_MEM_ALLOC_SIZE, sizeof largest, &largest,
                              NULL));
    assert_status(TALLY_ERROR_SIZE_OVERFLOW, tally_alloc(b.pool, largest + 1, 0, NULL, &block));
    assert_contains(tally_last_error(), "largest segment of opencl");
    assert_ok(tally_free(b.pool, take(&b, 0, WORDS)));
    bench_close(&b);
}

static void a_driver_error_keeps_its_code_and_the_block(void **state) {
    (void)state;
    bench b = bench_open(NULL);
    workshop stranger = workshop_on_first_device();
    cl_event foreign = mark(&stranger, 0);
    void *block = take(&b, 0, WORDS);
    assert_status(TALLY_ERROR_DRIVER, tally_free_after(b.pool, block, foreign));
    assert_contains(tally_last_error(), "code -34, CL_INVALID_CONTEXT from clEnqueueBarrier");
    assert_ok(tally_free(b.pool, block));
    assert_cl(clReleaseEvent(foreign));
    workshop_close(&stranger);
    bench_close(&b);
}

/* The driver's threads are gone there, so the trim would wait for ever. */
static void a_forked_child_is_refused(void **state) {
    (void)state;
    bench b = bench_open(NULL);
    assert_ok(tally_free(b.pool, take(&b, 0, WORDS)));
    const pid_t child = fork();
    if (child == 0) {
        alarm(20);
        _exit((int)tally_trim(b.pool));
    }
    int status = 0;
    assert_is(waitpid(child, &status, 0), child);
    assert_is(WEXITSTATUS(status), TALLY_ERROR_UNSUPPORTED);
    bench_close(&b);
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    workshop shop = workshop_on_first_device();
    const cl_queue_properties loose[] = {CL_QUEUE_PROPERTIES,
                                         CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 0};
    cl_command_queue unordered =
        clCreateCommandQueueWithProperties(shop.context, shop.device, loose, NULL);
    tally_device device = 0;
    tally_stream queue = NULL;
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_opencl_open(unordered, &device));
    assert_contains(tally_last_error(), "out of order");
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_opencl_open(NULL, &device));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_opencl_open(shop.queues[0], NULL));
    assert_status(TALLY_ERROR_UNKNOWN_DEVICE, tally_device_find("opencl:63", &device));
    assert_contains(tally_last_error(), "libOpenCL.so.1 finds");
    assert_status(TALLY_ERROR_UNKNOWN_DEVICE, tally_opencl_get_queue(TALLY_CPU, &queue));
    assert_contains(tally_last_error(), "cpu is not an OpenCL device");
    assert_cl(clReleaseCommandQueue(unordered));
    workshop_close(&shop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_undeclared_reader_sees_the_next_owners_data),
        cmocka_unit_test(a_declared_reader_keeps_the_block_pending),
        cmocka_unit_test(a_block_freed_after_a_cl_event_is_reused_at_once),
        cmocka_unit_test(results_hold_under_heavy_reuse),
        cmocka_unit_test(results_hold_when_the_cache_keeps_being_given_back),
        cmocka_unit_test(a_device_found_by_name_shares_its_context_through_its_queue),
        cmocka_unit_test(a_block_above_the_drivers_bound_is_refused),
        cmocka_unit_test(a_driver_error_keeps_its_code_and_the_block),
        cmocka_unit_test(a_forked_child_is_refused),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
