/* The entry points for PyTorch's pluggable hooks, called as the frameworks call them. */
#include "card_rig.h"
#include "support/random.h"

#include <tallyheap/pluggable.h>
#include <tallyheap/totals.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void open_default(int64_t capacity) {
    card_open(capacity, NULL);
    assert_ok(tally_allocator_destroy(card.pool));
    assert_ok(tally_default_allocator(card.device, &card.pool));
}

static int64_t allocated(void) {
    return stats_of(card.pool).allocated.all.current;
}

/* Standard error goes to a file from `listen` until `heard`. */
static FILE *complaints;
static int real_stderr;

static void listen_to_stderr(void) {
    complaints = tmpfile();
    real_stderr = dup(STDERR_FILENO);
    require(complaints != NULL && dup2(fileno(complaints), STDERR_FILENO) >= 0);
}

static const char *heard(void) {
    static char text[4096];
    require(dup2(real_stderr, STDERR_FILENO) >= 0 && fseek(complaints, 0, SEEK_SET) == 0);
    text[fread(text, 1, sizeof text - 1, complaints)] = '\0';
    fclose(complaints);
    close(real_stderr);
    return text;
}

static void *cuda_block(int64_t size, tally_stream stream) {
    return tally_torch_cuda_alloc((size_t)size, 0, stream);
}

static void cuda_free(void *block) {
    tally_torch_cuda_free(block, 0, 0, NULL);
}

static void zero_bytes_and_foreign_memory_are_no_errors(void **state) {
    (void)state;
    open_default(64 * MIB);
    listen_to_stderr();
    void *nothing = cuda_block(0, card.s1);
    tally_torch_cuda_record_stream(nothing, card.s2);
    tally_torch_cuda_record_stream(&nothing, card.s2);
    cuda_free(nothing);
    assert_string_equal(heard(), "");
    assert_null(nothing);
}

static void the_default_stream_may_use_a_block_unrecorded(void **state) {
    (void)state;
    open_default(16 * MIB);
    void *gradient = cuda_block(16 * MIB, card.s1);
    queue_write(card.s1, gradient, 16 * MIB, 1);
    finish(card.s1);
    queue_check(NULL, gradient, 16 * MIB, 1);
    cuda_free(gradient);
    overwrite_new_block(card.s2, 16 * MIB);
    finish(NULL);
    assert_is(take_corruptions(), 0);
    card_verify();
}

static void each_failure_is_explained_on_standard_error(void **state) {
    (void)state;
    open_default(64 * MIB);
    listen_to_stderr();
    void *too_large = cuda_block(128 * MIB, card.s1);
    void *nowhere = tally_torch_cuda_alloc(1, -1, NULL);
    cuda_free(&nowhere);
    tally_torch_cuda_set_memory_fraction(1.5, 0);
    const char *text = heard();
    assert_true(too_large == NULL && nowhere == NULL);
    assert_contains(text, "cannot allocate: out of memory on cuda:0 (full)");
    assert_contains(text, "cannot allocate: unknown device");
    assert_contains(text, "cannot free a block: unknown pointer");
    assert_contains(text, "1.5 is not from 0 to 1");
    assert_non_null(cuda_block(32 * MIB, card.s1));
    card_verify();
}

static void a_recorded_stream_keeps_its_block_on_any_device(void **state) {
    (void)state;
    open_default(64 * MIB);
    card.standin_use_device(1);
    tally_stream user = card.standin_stream_create(false);
    void *block = tally_torch_cuda_alloc(4 * MIB, 1, NULL);
    queue_write(user, block, 4 * MIB, 1);
    tally_torch_cuda_record_stream(block, user);
    cuda_free(block);
    assert_ptr_not_equal(tally_torch_cuda_alloc(4 * MIB, 1, NULL), block);
    finish(user);
    assert_ptr_equal(tally_torch_cuda_alloc(4 * MIB, 1, NULL), block);
}

static void a_free_that_the_driver_fails_is_made_up_for(void **state) {
    (void)state;
    open_default(64 * MIB);
    void *block = cuda_block(4 * MIB, PER_THREAD_STREAM);
    card.standin_fail(1, INT32_MAX, false);
    listen_to_stderr();
    cuda_free(block);
    tally_torch_cuda_empty_cache();
    assert_contains(heard(), "cannot free a block yet");
    assert_is(allocated(), 4 * MIB);
    card.standin_fail(1, 0, false);
    tally_torch_cuda_empty_cache();
    assert_is(allocated(), 0);
    assert_is(count_of("used_bytes"), 0);
}

static void a_graph_keeps_the_memory_that_it_captured(void **state) {
    (void)state;
    open_default(64 * MIB);
    void *graph = NULL;
    assert_is(card.standin_begin_capture(card.s1, STANDIN_CAPTURE_GLOBAL), 0);
    void *scratch = cuda_block(8 * MIB, card.s1);
    queue_write(card.s1, scratch, 8 * MIB, 1);
    cuda_free(scratch);
    assert_ptr_equal(cuda_block(8 * MIB, card.s1), scratch);
    cuda_free(scratch);
    assert_is(card.standin_end_capture(card.s1, &graph), 0);

    tally_torch_cuda_empty_cache();
    void *later = cuda_block(8 * MIB, card.s1);
    queue_write(card.s1, later, 8 * MIB, 2);
    assert_is(card.standin_launch_graph(graph, card.s1), 0);
    queue_check(card.s1, later, 8 * MIB, 2);
    card.standin_run_all();
    assert_is(take_corruptions(), 0);
    card_verify();
}

/* ---- torch_npu's task queue: operators reach the driver late, but in order ---- */

typedef struct task {
    void (*launch)(tally_stream stream, void *block, int64_t size, uint64_t pattern);
    tally_stream stream;
    void *block;
    int64_t size;
    uint64_t pattern;
} task;

static struct {
    task tasks[1 << 14];
    size_t head, tail;
    int64_t drains;
} queue;

static void enqueue(task next) {
    require(queue.tail < COUNT_OF(queue.tasks));
    queue.tasks[queue.tail++] = next;
}

static void submit(size_t count) {
    for (; count > 0 && queue.head < queue.tail; count--) {
        const task *next = &queue.tasks[queue.head++];
        next->launch(next->stream, next->block, next->size, next->pattern);
    }
}

static int32_t drain(int device) {
    require(device == 0);
    queue.drains++;
    submit(SIZE_MAX);
    return 1;
}

/* A tensor with its first operator queued. Its block is NULL if there was no room. */
static task new_tensor(tally_stream stream, int64_t size) {
    void *block = tally_torch_npu_alloc((size_t)unpadded(size), 0, stream);
    const task write = {queue_write, stream, block, size, queue.tail + 1};
    if (block != NULL)
        enqueue(write);
    return write;
}

static void drop_tensor(task tensor) {
    if (tensor.block == NULL)
        return;
    tensor.launch = queue_check;
    enqueue(tensor);
    tally_torch_npu_free(tensor.block, 0, 0, tensor.stream);
}

static void finish_intact(void) {
    submit(SIZE_MAX);
    card.standin_run_all();
    assert_is(take_corruptions(), 0);
    card_verify();
}

static void memory_under_queued_operators_stays_with_its_stream(void **state) {
    (void)state;
    open_default(64 * MIB);
    const task first = new_tensor(card.s1, 48 * MIB);
    drop_tensor(first);
    tally_torch_npu_empty_cache(true);
    assert_ok(tally_configure(card.pool, "cache_limit:0"));
    assert_is(committed_of(card.pool), 48 * MIB);
    assert_status(TALLY_ERROR_IN_USE, tally_device_close(card.device));
    assert_contains(tally_last_error(), "host queue");

    listen_to_stderr();
    const task elsewhere = new_tensor(card.s2, 48 * MIB);
    assert_contains(heard(), "(pending)");
    assert_null(elsewhere.block);
    assert_ptr_equal(new_tensor(card.s1, 48 * MIB).block, first.block);
    finish_intact();
}

/* The same steps where the queue is said to be off. This is the harm that the default prevents. */
static void without_the_queue_memory_goes_back_at_once(void **state) {
    (void)state;
    require(setenv("TASK_QUEUE_ENABLE", "0", 1) == 0);
    open_default(64 * MIB);
    const task tensor = new_tensor(card.s1, 48 * MIB);
    drop_tensor(tensor);
    tally_torch_npu_empty_cache(true);
    assert_is(committed_of(card.pool), 0);
    card.standin_set("prints", 0);
    card.standin_launch(card.s1, NULL, tensor.block, (uint64_t)tensor.size, NULL, 0);
    card.standin_run_all();
    assert_at_least(count_of("violations"), 1);
}

static void a_drain_lets_memory_change_streams_and_go_back(void **state) {
    (void)state;
    open_default(64 * MIB);
    tally_torch_npu_set_drain(drain);
    drop_tensor(new_tensor(card.s1, 48 * MIB));
    drop_tensor(new_tensor(card.s1, 48 * MIB));
    assert_is(queue.drains, 0);
    const task elsewhere = new_tensor(card.s2, 48 * MIB);
    assert_non_null(elsewhere.block);
    assert_is(queue.drains, 1);
    drop_tensor(elsewhere);
    tally_torch_npu_empty_cache(true);
    assert_is(committed_of(card.pool), 0);
    finish_intact();
}

static task held_by_another_thread;

static int32_t drain_while_another_thread_works(int device) {
    drain(device);
    drop_tensor(held_by_another_thread);
    return 1;
}

static void a_drain_does_not_cover_what_is_freed_during_it(void **state) {
    (void)state;
    open_default(64 * MIB);
    tally_torch_npu_set_drain(drain_while_another_thread_works);
    held_by_another_thread = new_tensor(card.s1, 16 * MIB);
    drop_tensor(new_tensor(card.s2, 32 * MIB));
    tally_torch_npu_empty_cache(true);
    assert_is(committed_of(card.pool), 16 * MIB);
    finish_intact();
}

static void a_mark_covers_the_frees_before_it(void **state) {
    (void)state;
    open_default(64 * MIB);
    const task late = new_tensor(card.s1, 16 * MIB);
    drop_tensor(new_tensor(card.s2, 32 * MIB));
    uint64_t mark = 0;
    assert_ok(tally_torch_npu_take_mark(0, &mark));
    submit(SIZE_MAX);
    drop_tensor(late);
    assert_ok(tally_torch_npu_report_mark(0, mark));
    tally_torch_npu_empty_cache(true);
    assert_is(committed_of(card.pool), 16 * MIB);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_torch_npu_report_mark(0, UINT64_MAX));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_torch_npu_take_mark(0, NULL));
    finish_intact();
}

static void a_retired_streams_queued_operators_are_not_overtaken(void **state) {
    (void)state;
    open_default(64 * MIB);
    tally_torch_npu_set_drain(drain);
    assert_ok(tally_configure(card.pool, "trust_declarations:True"));
    drop_tensor(new_tensor(card.s1, 48 * MIB));
    assert_ok(tally_retire_stream(card.pool, card.s1));
    const task heir = new_tensor(card.s2, 48 * MIB);
    assert_non_null(heir.block);
    submit(SIZE_MAX);
    card.standin_run(card.s2, 100);
    card.standin_run(card.s1, 100);
    drop_tensor(heir);
    finish_intact();
}

static void an_arena_outlasts_its_queued_operators(void **state) {
    (void)state;
    open_default(64 * MIB);
    tally_torch_npu_set_drain(drain);
    assert_ok(tally_torch_npu_allocator(0, &card.pool));
    uint64_t arena = 0;
    assert_ok(tally_arena_commit(card.device, "weights", 4 * MIB, &arena));
    enqueue((task){queue_write, card.s1, (void *)(uintptr_t)arena, 4 * MIB, 1});
    assert_ok(tally_arena_release(card.device, "weights", card.s1));
    finish_intact();
    assert_is(count_of("violations"), 0);
}

static void the_statistics_have_torch_npus_layout(void **state) {
    (void)state;
    _Static_assert(sizeof(tally_torch_npu_stats) == 952, "DeviceStats in NPUCachingAllocator.h");
    open_default(64 * MIB);
    new_tensor(card.s1, 4 * MIB);
    drop_tensor(new_tensor(card.s1, 8 * MIB));
    assert_is(tally_torch_npu_get_stats(0).allocated_bytes.all.peak, 12 * MIB);
    tally_torch_npu_reset_peaks(0);
    assert_is(tally_torch_npu_get_stats(0).allocated_bytes.all.peak, 4 * MIB);
    assert_is(tally_torch_npu_get_stats(0).allocation.all.added, 2);
    assert_is(tally_torch_npu_get_stats(-1).allocation.all.added, 0);
    finish_intact();
}

static int32_t fail_to_drain(int device) {
    (void)device;
    return 0;
}

static void a_failed_drain_proves_nothing(void **state) {
    (void)state;
    open_default(64 * MIB);
    tally_torch_npu_set_drain(fail_to_drain);
    drop_tensor(new_tensor(card.s1, 16 * MIB));
    tally_torch_npu_empty_cache(true);
    assert_is(committed_of(card.pool), 16 * MIB);
    finish_intact();
}

/* Two streams on a device that is often full, with the queue lagging by chance. Gives the number of
 * requests that were refused. */
static int64_t train_at_random(void) {
    enum { STEPS = 4000 };
    uint64_t seed = 1;
    task tensors[12] = {0};
    int64_t refused = 0;
    listen_to_stderr();
    for (int step = 0; step < STEPS; step++) {
        task *tensor = &tensors[random_below(&seed, COUNT_OF(tensors))];
        tally_stream stream = random_below(&seed, 2) ? card.s1 : card.s2;
        const int64_t unit = random_below(&seed, 4) ? MIB : 16 * KIB;
        drop_tensor(*tensor);
        *tensor = new_tensor(stream, unit * (int64_t)(1 + random_below(&seed, 16)));
        refused += tensor->block == NULL;
        submit(random_below(&seed, 3));
        card.standin_run(stream, random_below(&seed, 4));
        if (random_below(&seed, 100) == 0)
            tally_torch_npu_empty_cache(true);
    }
    heard();
    finish_intact();
    assert_at_most(refused, STEPS / 2);
    return refused;
}

static void no_operator_is_overtaken_by_default(void **state) {
    (void)state;
    open_default(112 * MIB);
    assert_at_least(train_at_random(), 1);
    assert_is(count_of("event_records"), 0);
}

static void no_operator_is_overtaken_with_a_drain(void **state) {
    (void)state;
    open_default(112 * MIB);
    tally_torch_npu_set_drain(drain);
    train_at_random();
    assert_at_least(queue.drains, 100);
    assert_at_least(count_of("free_calls"), 100);
}

#define ON_ASCEND(test) ON(ascend, test), ON(ascend_plain, test)

int main(int argc, char **argv) {
    (void)argc;
    require(unsetenv("TASK_QUEUE_ENABLE") == 0);
    const struct CMUnitTest tests[] = {
        ON(cuda, zero_bytes_and_foreign_memory_are_no_errors),
        ON(cuda, each_failure_is_explained_on_standard_error),
        ON(cuda, a_recorded_stream_keeps_its_block_on_any_device),
        ON(cuda, the_default_stream_may_use_a_block_unrecorded),
        ON(cuda, a_free_that_the_driver_fails_is_made_up_for),
        ON(cuda, a_graph_keeps_the_memory_that_it_captured),
        ON(cuda_plain, a_graph_keeps_the_memory_that_it_captured),
        ON_ASCEND(memory_under_queued_operators_stays_with_its_stream),
        ON_ASCEND(without_the_queue_memory_goes_back_at_once),
        ON_ASCEND(a_drain_lets_memory_change_streams_and_go_back),
        ON_ASCEND(a_drain_does_not_cover_what_is_freed_during_it),
        ON_ASCEND(a_mark_covers_the_frees_before_it),
        ON_ASCEND(a_retired_streams_queued_operators_are_not_overtaken),
        ON_ASCEND(an_arena_outlasts_its_queued_operators),
        ON_ASCEND(the_statistics_have_torch_npus_layout),
        ON_ASCEND(a_failed_drain_proves_nothing),
        ON_ASCEND(no_operator_is_overtaken_by_default),
        ON_ASCEND(no_operator_is_overtaken_with_a_drain),
    };
    return run_apart(tests, argv);
}
