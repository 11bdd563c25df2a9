/* A backend with `drain`: the simulated device, under a runtime that keeps its work on the host. */
#include "support/rig.h"

#include <tallyheap/allocator.h>
#include <tallyheap/backend.h>
#include <tallyheap/streams.h>
#include <tallyheap/totals.h>

typedef struct task {
    tally_stream stream;
    const void *block;
    int64_t size;
} task;

static struct runtime {
    tally_device sim, device;
    tally_backend table;
    tally_allocator *pool;
    task tasks[16];
    int64_t waiting, drains, overtakings;
    bool declines, fails;
} runtime;

static void submit(void) {
    for (int64_t i = 0; i < runtime.waiting; i++) {
        const task *next = &runtime.tasks[i];
        (void)tally_sim_launch(runtime.sim, next->stream, TALLY_SIM_WRITE, next->block,
                               (uint64_t)next->size);
    }
    runtime.waiting = 0;
}

static tally_status drain(void *context, int32_t *is_drained) {
    (void)context;
    runtime.drains++;
    if (runtime.fails)
        return tally_backend_error(-4, "the queue is lost");
    *is_drained = !runtime.declines;
    if (*is_drained)
        submit();
    return TALLY_OK;
}

/* The guard's two. The device holds no bytes, so every zone reads as the guard painted it. */
static tally_status fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    (void)context, (void)stream, (void)address, (void)byte, (void)size;
    runtime.overtakings += runtime.waiting > 0;
    return TALLY_OK;
}

static tally_status read_zone(void *context, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    (void)context, (void)stream, (void)source;
    for (uint64_t i = 0; i < size; i++)
        ((uint8_t *)target)[i] = 0xA5;
    return TALLY_OK;
}

static int open_runtime(void **state) {
    (void)state;
    runtime = (struct runtime){.table = TALLY_INIT(tally_backend)};
    assert_ok(tally_sim_open("capacity:64MiB,lag:1000", &runtime.sim));
    assert_ok(tally_device_get_backend(runtime.sim, &runtime.table));
    runtime.table.drain = drain;
    runtime.table.fill = fill;
    runtime.table.read = read_zone;
    assert_ok(tally_device_open(&runtime.table, &runtime.device));
    assert_ok(tally_default_allocator(runtime.device, &runtime.pool));
    return 0;
}

/* The device counts work on memory that has gone, and a race between streams. */
static int close_runtime(void **state) {
    (void)state;
    runtime.declines = runtime.fails = false;
    assert_ok(tally_verify(runtime.pool));
    assert_ok(tally_device_close(runtime.device));
    submit();
    tally_sim_report report = TALLY_INIT(tally_sim_report);
    assert_ok(tally_sim_get_report(runtime.sim, &report));
    assert_string_equal(report.first_misuse, "");
    assert_is(report.used_bytes, 0);
    assert_ok(tally_device_close(runtime.sim));
    return 0;
}

static void record(tally_stream stream, const void *block, int64_t size) {
    require(runtime.waiting < (int64_t)COUNT_OF(runtime.tasks));
    runtime.tasks[runtime.waiting++] = (task){stream, block, size};
}

static void use_and_free(tally_allocator *pool, tally_stream stream, int64_t size) {
    void *block = must_alloc_on(pool, size, stream);
    record(stream, block, size);
    assert_ok(tally_free(pool, block));
}

static void with_room_nothing_is_drained_and_streams_keep_their_memory(void **state) {
    (void)state;
    use_and_free(runtime.pool, S1, 16 * MIB);
    use_and_free(runtime.pool, S1, 16 * MIB);
    use_and_free(runtime.pool, S2, 16 * MIB);
    assert_is(runtime.drains, 0);
    assert_is(committed_of(runtime.pool), 32 * MIB);
}

static void a_lack_of_memory_drains(void **state) {
    (void)state;
    use_and_free(runtime.pool, S1, 48 * MIB);
    use_and_free(runtime.pool, S2, 48 * MIB);
    assert_is(runtime.drains, 1);
}

static void another_pools_lack_of_memory_drains(void **state) {
    (void)state;
    tally_allocator *other = NULL;
    assert_ok(tally_pool_create(runtime.device, NULL, &other));
    use_and_free(runtime.pool, S1, 48 * MIB);
    use_and_free(other, S1, 48 * MIB);
    assert_ok(tally_allocator_destroy(other));
}

static void a_trim_drains_and_takes_the_workspace_too(void **state) {
    (void)state;
    void *scratch = NULL;
    assert_ok(tally_workspace_acquire(runtime.pool, S1, 4 * MIB, &scratch));
    assert_ok(tally_declare_use(runtime.pool, scratch, S2));
    record(S1, scratch, 4 * MIB);
    assert_ok(tally_workspace_release(runtime.pool, S1));
    use_and_free(runtime.pool, S1, 16 * MIB);
    assert_ok(tally_trim(runtime.pool));
    assert_is(committed_of(runtime.pool), 0);
}

static void a_lower_limit_drains(void **state) {
    (void)state;
    use_and_free(runtime.pool, S1, 48 * MIB);
    assert_ok(tally_configure(runtime.pool, "limit:56MiB"));
    assert_is(runtime.drains, 0);
    assert_ok(tally_configure(runtime.pool, "limit:8MiB"));
    assert_at_most(committed_of(runtime.pool), 8 * MIB);
}

static void a_private_pools_trim_drains(void **state) {
    (void)state;
    tally_private_pool own = 0;
    void *block = NULL;
    assert_ok(tally_private_pool_create(runtime.pool, &own));
    assert_ok(tally_private_pool_alloc(runtime.pool, own, 16 * MIB, 0, S1, &block));
    record(S1, block, 16 * MIB);
    assert_ok(tally_free(runtime.pool, block));
    assert_ok(tally_private_pool_trim(runtime.pool, own));
    assert_is(committed_of(runtime.pool), 0);
    assert_ok(tally_private_pool_release(runtime.pool, own));
}

static void retiring_a_stream_drains(void **state) {
    (void)state;
    use_and_free(runtime.pool, S1, 48 * MIB);
    runtime.declines = true;
    assert_status(TALLY_ERROR_IN_USE, tally_retire_stream(runtime.pool, S1));
    assert_contains(tally_last_error(), "host queue");
    runtime.declines = false;
    assert_ok(tally_retire_stream(runtime.pool, S1));
    assert_is(runtime.waiting, 0);
}

static void releasing_an_arena_drains(void **state) {
    (void)state;
    uint64_t arena = 0;
    assert_ok(tally_arena_commit(runtime.device, "weights", 8 * MIB, &arena));
    record(S1, (void *)(uintptr_t)arena, 8 * MIB);
    assert_ok(tally_arena_release(runtime.device, "weights", S1));
}

static void the_guard_never_overtakes_work_on_the_host(void **state) {
    (void)state;
    tally_allocator *guard = NULL;
    assert_ok(tally_guard_create(runtime.pool, &guard));
    use_and_free(guard, S1, MIB);
    use_and_free(runtime.pool, S1, MIB);
    void *block = must_alloc_on(guard, MIB, S1);
    record(S1, block, MIB);
    runtime.declines = true;
    assert_ok(tally_free(guard, block));
    assert_is(runtime.overtakings, 0);
    assert_ok(tally_allocator_destroy(guard));
}

static void a_mark_covers_the_frees_before_it_and_no_others(void **state) {
    (void)state;
    uint64_t mark = 0;
    runtime.declines = true;
    use_and_free(runtime.pool, S1, 16 * MIB);
    assert_ok(tally_take_mark(runtime.pool, &mark));
    submit();
    use_and_free(runtime.pool, S2, 32 * MIB);
    assert_ok(tally_trim(runtime.pool));
    assert_is(committed_of(runtime.pool), 48 * MIB);
    assert_ok(tally_report_mark(runtime.pool, mark));
    assert_ok(tally_trim(runtime.pool));
    assert_is(committed_of(runtime.pool), 32 * MIB);

    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_report_mark(runtime.pool, mark + 1000));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_take_mark(runtime.pool, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_take_mark(NULL, &mark));
}

/* The other pool has seen more frees, so its mark would pass for a later one here. */
static void another_pools_mark_is_refused(void **state) {
    (void)state;
    tally_allocator *other = NULL;
    uint64_t mark = 0;
    assert_ok(tally_pool_create(runtime.device, NULL, &other));
    for (int i = 0; i < 4; i++)
        use_and_free(other, S1, MIB);
    assert_ok(tally_take_mark(other, &mark));
    submit();
    for (int i = 0; i < 8; i++)
        use_and_free(runtime.pool, S1, MIB);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_report_mark(runtime.pool, mark));
    assert_ok(tally_report_mark(other, mark));
    assert_ok(tally_allocator_destroy(other));
}

static void a_drain_that_declines_or_fails_is_told_and_loses_nothing(void **state) {
    (void)state;
    void *block = NULL;
    use_and_free(runtime.pool, S1, 48 * MIB);
    runtime.declines = true;
    expect_oom(runtime.pool, 48 * MIB, S2, TALLY_OOM_PENDING);
    runtime.fails = true;
    assert_status(TALLY_ERROR_DRIVER, tally_alloc(runtime.pool, 48 * MIB, 0, S2, &block));
    assert_contains(tally_last_error(), "drain failed: code -4, the queue is lost");
    assert_status(TALLY_ERROR_DRIVER, tally_trim(runtime.pool));
    assert_is(committed_of(runtime.pool), 48 * MIB);
}

static void what_cannot_work_with_a_drain_is_refused(void **state) {
    (void)state;
    tally_allocator *other = NULL;
    assert_status(TALLY_ERROR_BAD_OPTION, tally_configure(runtime.pool, "record_at_free:True"));
    assert_status(TALLY_ERROR_BAD_OPTION,
                  tally_pool_create(runtime.device, "record_at_free:True", &other));
    assert_contains(tally_last_error(), "tally_retire_stream");

    tally_device device = 0;
    tally_backend table = {.struct_size = sizeof table,
                           .version = TALLY_BACKEND_VERSION,
                           .allocate = runtime.table.allocate,
                           .free = runtime.table.free,
                           .drain = drain};
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_device_open(&table, &device));
    assert_contains(tally_last_error(), "lacks `event_create`");
    table = runtime.table;
    table.flags |= TALLY_BACKEND_SYNCHRONOUS;
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_device_open(&table, &device));
    assert_contains(tally_last_error(), "SYNCHRONOUS");
}

#define ON_RUNTIME(test) cmocka_unit_test_setup_teardown(test, open_runtime, close_runtime)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_RUNTIME(with_room_nothing_is_drained_and_streams_keep_their_memory),
        ON_RUNTIME(a_lack_of_memory_drains),
        ON_RUNTIME(another_pools_lack_of_memory_drains),
        ON_RUNTIME(a_trim_drains_and_takes_the_workspace_too),
        ON_RUNTIME(a_lower_limit_drains),
        ON_RUNTIME(a_private_pools_trim_drains),
        ON_RUNTIME(retiring_a_stream_drains),
        ON_RUNTIME(releasing_an_arena_drains),
        ON_RUNTIME(the_guard_never_overtakes_work_on_the_host),
        ON_RUNTIME(a_mark_covers_the_frees_before_it_and_no_others),
        ON_RUNTIME(another_pools_mark_is_refused),
        ON_RUNTIME(a_drain_that_declines_or_fails_is_told_and_loses_nothing),
        ON_RUNTIME(what_cannot_work_with_a_drain_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
