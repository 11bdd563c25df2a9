/* Devices with address spaces of their own, which may give the same address at the same time. */
#include "support/rig.h"

#include <string.h>
#include <tallyheap/allocator.h>
#include <tallyheap/backend.h>

/* Each device has one segment, at the same place. It is host memory so that a guard can paint. */
static _Alignas(4096) char memory[2 * MIB];

static tally_status give_segment(void *start, uint64_t size, uint64_t *address) {
    *address = (uintptr_t)start;
    return size <= sizeof memory ? TALLY_OK : TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status take_segment(void *start, uint64_t address, uint64_t size) {
    (void)start, (void)address, (void)size;
    return TALLY_OK;
}

static tally_status fill(void *start, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    (void)start, (void)stream;
    memset((void *)(uintptr_t)address, byte, size);
    return TALLY_OK;
}

static tally_status read_bytes(void *start, tally_stream stream, void *target, uint64_t source,
                               uint64_t size) {
    (void)start, (void)stream;
    memcpy(target, (void *)(uintptr_t)source, size);
    return TALLY_OK;
}

static tally_device open_at(void *start) {
    const tally_backend backend = {.struct_size = sizeof backend,
                                   .version = TALLY_BACKEND_VERSION,
                                   .context = start,
                                   .flags = TALLY_BACKEND_SYNCHRONOUS,
                                   .max_segments = 1,
                                   .allocate = give_segment,
                                   .free = take_segment,
                                   .fill = fill,
                                   .read = read_bytes};
    tally_device device = 0;
    assert_ok(tally_device_open(&backend, &device));
    return device;
}

typedef tally_status (*wrapping)(tally_allocator *inner, tally_allocator **wrapper);

static void expect_refusal_until_one_is_freed(wrapping first, wrapping second) {
    const wrapping wrappings[] = {first, second};
    tally_device devices[2];
    tally_allocator *allocators[2];
    void *blocks[2];
    for (size_t i = 0; i < 2; i++) {
        devices[i] = open_at(memory);
        assert_ok(tally_default_allocator(devices[i], &allocators[i]));
        assert_ok(wrappings[i] != NULL ? wrappings[i](allocators[i], &allocators[i]) : TALLY_OK);
        blocks[i] = must_alloc(allocators[i], 1000);
    }
    assert_ptr_equal(blocks[0], blocks[1]);

    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_default_free(blocks[0]));
    assert_contains(tally_last_error(), "custom:0");
    assert_contains(tally_last_error(), "custom:1");
    assert_contains(tally_last_error(), "tally_free");
    assert_ok(tally_free(allocators[1], blocks[1]));
    assert_ok(tally_default_free(blocks[0]));
    assert_status(TALLY_ERROR_DOUBLE_FREE, tally_default_free(blocks[0]));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(wrappings[i] != NULL ? tally_allocator_destroy(allocators[i]) : TALLY_OK);
        assert_ok(tally_device_close(devices[i]));
    }
}

static void a_pointer_that_names_two_blocks_frees_neither(void **state) {
    (void)state;
    expect_refusal_until_one_is_freed(NULL, NULL);
}

static void wrappers_do_not_hide_the_other_block(void **state) {
    (void)state;
    expect_refusal_until_one_is_freed(tally_counting_create, NULL);
    expect_refusal_until_one_is_freed(NULL, tally_counting_create);
    expect_refusal_until_one_is_freed(tally_guard_create, tally_guard_create);
}

static void a_device_may_lie_in_a_block_of_the_cpu(void **state) {
    (void)state;
    void *host = NULL;
    void *block = NULL;
    tally_allocator *pool = NULL;
    assert_ok(tally_default_alloc(TALLY_CPU, 2 * MIB, 4096, NULL, &host));
    memset(host, 7, 2 * MIB);
    const tally_device device = open_at(host);
    assert_ok(tally_default_allocator(device, &pool));
    assert_ok(tally_default_alloc(device, 1000, 0, NULL, &block));
    assert_ptr_equal(block, host);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_default_free(block));
    assert_contains(tally_last_error(), "cpu");

    /* A resize is for the CPU alone, so it knows which block is meant. */
    void *neighbour = NULL;
    assert_ok(tally_default_alloc(TALLY_CPU, 2 * MIB, 0, NULL, &neighbour));
    assert_ok(tally_host_resize(&host, 64 * MIB));
    assert_ptr_not_equal(host, block);
    assert_int_equal(((char *)host)[MIB], 7);
    assert_ok(tally_default_free(host));
    assert_ok(tally_default_free(neighbour));
    assert_ok(tally_free(pool, block));
    assert_ok(tally_device_close(device));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pointer_that_names_two_blocks_frees_neither),
        cmocka_unit_test(wrappers_do_not_hide_the_other_block),
        cmocka_unit_test(a_device_may_lie_in_a_block_of_the_cpu),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
