/* The guard on the CPU, and on the stand-in CUDA driver, whose work runs as late as it may. */
#include "standins/control.h"
#include "support/rig.h"

#include <pthread.h>
#include <string.h>
#include <tallyheap/allocator.h>
#include <tallyheap/scopes.h>
#include <tallyheap/streams.h>

#define CUDA TALLY_DEVICE(TALLY_KIND_CUDA, 0)
enum { SIZE = 1000, DATA = 7, POISON = 0xFF };

static tally_device device;
static tally_allocator *pool, *guard;
static tally_stream first, second;

static int open_device(tally_device chosen) {
    device = chosen;
    assert_ok(tally_default_allocator(device, &pool));
    assert_ok(tally_guard_create(pool, &guard));
    return 0;
}

static int on_cpu(void **state) {
    (void)state;
    first = second = NULL;
    return open_device(TALLY_CPU);
}

static int on_cuda(void **state) {
    (void)state;
    standin_reset();
    standin_use_device(0);
    first = standin_stream_create(0);
    second = standin_stream_create(0);
    return open_device(CUDA);
}

static int close_device(void **state) {
    (void)state;
    assert_ok(tally_verify(guard));
    assert_ok(tally_allocator_destroy(guard));
    assert_ok(tally_device_close(device));
    assert_is(standin_get("violations"), 0);
    return 0;
}

static void write_data(void *memory, uint64_t size, const void *argument) {
    (void)argument;
    memset(memory, DATA, size);
}

static int last_read;

static void read_last_byte(void *memory, uint64_t size, const void *argument) {
    (void)argument;
    last_read = ((uint8_t *)memory)[size - 1];
}

static void launch(tally_stream stream, standin_kernel kernel, void *memory, uint64_t size) {
    if (device == TALLY_CPU)
        kernel(memory, size, NULL);
    else
        assert_is(standin_launch(stream, kernel, memory, size, NULL, 0), 0);
}

static void *filled_block(void) {
    void *block = must_alloc_on(guard, SIZE, first);
    launch(first, write_data, block, SIZE);
    standin_run_all();
    return block;
}

static void a_late_read_sees_poison_unless_its_use_was_declared(void **state) {
    (void)state;
    for (int run = 0; run < 20; run++) {
        const bool declares = run % 2;
        void *block = filled_block();
        launch(second, read_last_byte, block, SIZE);
        assert_ok(declares ? tally_declare_use(guard, block, second) : TALLY_OK);
        assert_ok(tally_free(guard, block));
        assert_is(standin_run(second, 1), 0);
        assert_is(last_read, declares ? DATA : POISON);
    }
}

static void poison_comes_after_the_blocks_own_work_and_after_its_event(void **state) {
    (void)state;
    void *block = filled_block();
    launch(first, read_last_byte, block, SIZE);
    assert_ok(tally_free(guard, block));
    assert_is(last_read, DATA);

    block = filled_block();
    last_read = 0;
    launch(second, read_last_byte, block, SIZE);
    void *event = standin_event_create();
    assert_is(standin_event_record(event, second), 0);
    assert_ok(tally_free_after(guard, block, event));
    assert_is(last_read, DATA);
    assert_is(standin_event_destroy(event), 0);
}

static void a_write_beside_a_block_is_named_and_loses_nothing(void **state) {
    (void)state;
    const struct {
        int64_t size, offset;
        const char *message;
    } cases[] = {{1000, 1000, "overrun: byte 1000 of the 1000-byte block"},
                 {1024, 1024, "overrun: byte 1024 of the 1024-byte block"},
                 {1000, 1255, "overrun: byte 1255"},
                 {1000, -1, "underrun: byte -1 of"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *block = must_alloc_on(guard, cases[i].size, first);
        launch(first, write_data, block, (uint64_t)cases[i].size);
        launch(first, write_data, block + cases[i].offset, 1);
        assert_status(TALLY_ERROR_CORRUPT, tally_free(guard, block));
        assert_contains(tally_last_error(), cases[i].message);
        assert_is(stats_of(pool).blocks.all.current, 1);
        assert_int_equal(block[0], DATA);
        assert_ok(tally_free(guard, block));
        assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_free(guard, block));
    }
}

static void its_blocks_work_with_every_other_call(void **state) {
    (void)state;
    tally_allocator *counted = NULL;
    assert_ok(tally_counting_create(guard, &counted));
    assert_ok(tally_set_device_override(device, counted, NULL));
    void *block = NULL;
    assert_ok(tally_default_alloc(device, SIZE, 4096, first, &block));
    assert_int_equal((uintptr_t)block % 4096, 0);
    assert_ok(tally_set_block_tag(counted, block, "weights"));
    assert_ok(tally_declare_use(counted, block, second));
    assert_ok(tally_pin(counted, block, SIZE));
    assert_ok(tally_unpin(counted, block, SIZE));
    if (device == TALLY_CPU) {
        memset(block, DATA, SIZE);
        assert_ok(tally_host_resize(&block, 5000));
        assert_int_equal(((char *)block)[SIZE - 1], DATA);
    }
    assert_ok(tally_default_free(block));
    assert_ok(tally_set_device_override(device, NULL, NULL));
    assert_ok(tally_allocator_destroy(counted));
}

static void it_keeps_off_captures_and_retired_streams(void **state) {
    (void)state;
    void *earlier = filled_block();
    warm_cache(guard, 4 * SIZE);
    void *graph = NULL;
    tally_private_pool memory = 0;
    assert_ok(tally_private_pool_create(guard, &memory));
    assert_ok(tally_private_pool_enter(guard, memory, second, TALLY_ENTER_TO_CAPTURE));
    assert_is(standin_begin_capture(second, STANDIN_CAPTURE_GLOBAL), 0);
    void *captured = must_alloc_on(guard, SIZE, second);
    assert_ok(tally_free(guard, earlier));
    assert_is(standin_end_capture(second, &graph), 0);
    assert_ok(tally_private_pool_leave(guard, second));
    assert_ok(tally_free(guard, captured));
    assert_ok(tally_private_pool_release(guard, memory));

    void *orphan = filled_block();
    assert_ok(tally_retire_stream(guard, first));
    assert_is(standin_stream_destroy(first), 0);
    assert_ok(tally_free(guard, orphan));
}

static void *churn(void *unused) {
    void *blocks[200];
    for (int round = 0; round < 10; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            require_ok(tally_alloc(guard, 1 + i, 0, NULL, &blocks[i]));
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            require_ok(tally_free(guard, memset(blocks[i], DATA, 1 + i)));
    }
    return unused;
}

static void threads_share_one_guard(void **state) {
    (void)state;
    pthread_t threads[4];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_is(pthread_create(&threads[i], NULL, churn, NULL), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_is(pthread_join(threads[i], NULL), 0);
    assert_is(stats_of(pool).num_frees, 8000);
}

static void a_device_without_bytes_is_refused(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, NULL);
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_guard_create(r.pool, &guard));
    assert_contains(tally_last_error(), "cannot guard sim:0");
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_guard_create(NULL, &guard));
    rig_close(&r);
}

#define ON(place, test)                                                                            \
    { #test " on " #place, test, on_##place, close_device, NULL }

int main(void) {
    const struct CMUnitTest tests[] = {
        ON(cuda, a_late_read_sees_poison_unless_its_use_was_declared),
        ON(cuda, poison_comes_after_the_blocks_own_work_and_after_its_event),
        ON(cuda, a_write_beside_a_block_is_named_and_loses_nothing),
        ON(cpu, a_write_beside_a_block_is_named_and_loses_nothing),
        ON(cuda, its_blocks_work_with_every_other_call),
        ON(cpu, its_blocks_work_with_every_other_call),
        ON(cuda, it_keeps_off_captures_and_retired_streams),
        ON(cpu, threads_share_one_guard),
        cmocka_unit_test(a_device_without_bytes_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
