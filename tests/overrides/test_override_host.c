/* Zeroing and resizing, when the CPU has an override. */
#include "vendor.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SIZE (4 * MIB)

static bool is_all(const void *block, int64_t size, char value) {
    const char *bytes = block;
    return bytes[0] == value && memcmp(bytes, bytes + 1, (size_t)size - 1) == 0;
}

/* Dropping a page of such a mapping brings back the file's bytes, and not zeros. */
static tally_status map_dirty_file(void *context, uint64_t size, uint64_t alignment,
                                   tally_stream stream, void **pointer) {
    (void)context, (void)alignment, (void)stream;
    FILE *file = tmpfile();
    assert_non_null(file);
    for (uint64_t i = 0; i < size; i++)
        (void)putc_unlocked('f', file);
    assert_is(fflush(file), 0);
    assert_is(fsync(fileno(file)), 0);
    assert_is(posix_fadvise(fileno(file), 0, 0, POSIX_FADV_DONTNEED), 0);
    *pointer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0);
    assert_is(fclose(file), 0);
    return *pointer != MAP_FAILED ? TALLY_OK : TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status unmap(void *context, void *pointer, uint64_t size, tally_stream stream) {
    (void)context, (void)stream;
    return munmap(pointer, size) == 0 ? TALLY_OK : TALLY_ERROR_DRIVER;
}

static void zeros_are_written_to_memory_that_is_not_the_librarys(void **state) {
    (void)state;
    tally_allocator *files = allocator_from((tally_allocator_callbacks){
        .struct_size = sizeof(tally_allocator_callbacks), .alloc = map_dirty_file, .free = unmap});
    override_with(TALLY_CPU, counting_over(files));
    void *block = NULL;
    assert_ok(tally_host_alloc_zeroed(SIZE, 1, &block));
    assert_true(is_all(block, SIZE, 0));
    assert_ok(tally_host_resize(&block, SIZE + 1));
    assert_true(is_all(block, SIZE, 0));
    assert_ok(tally_host_resize(&block, 0));
    assert_null(block);
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
    assert_ok(tally_allocator_destroy(files));
}

static void a_wrapper_over_the_built_in_still_leaves_fresh_pages_untouched(void **state) {
    (void)state;
    override_with(TALLY_CPU, counting_over(default_of(TALLY_CPU)));
    void *block = NULL;
    assert_ok(tally_host_alloc_zeroed(64, MIB, &block));
    const uintptr_t middle = ((uintptr_t)block + 32 * MIB) / PAGE * PAGE;
    unsigned char resident = 1;
    assert_is(mincore((void *)middle, 1, &resident), 0);
    assert_is(resident & 1, 0);
    assert_ok(tally_default_free(block));
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
}

static void a_resize_moves_a_block_from_any_maker_to_the_present_default(void **state) {
    (void)state;
    vendor memory = {0};
    tally_allocator *pools[2];
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        assert_ok(tally_pool_create(TALLY_CPU, NULL, &pools[i]));
    tally_allocator *makers[] = {default_of(TALLY_CPU), pools[0], counting_over(pools[1]),
                                 vendor_open(&memory)};
    for (size_t from = 0; from < COUNT_OF(makers); from++) {
        for (size_t to = 0; to < COUNT_OF(makers); to++) {
            for (int64_t size = 500; size <= 2000; size *= 4) {
                override_with(TALLY_CPU, makers[from]);
                void *block = memset(from_front_door(TALLY_CPU, 1000), 'x', 1000);
                override_with(TALLY_CPU, makers[to]);
                assert_ok(tally_host_resize(&block, (uint64_t)size));
                assert_true(is_all(block, size < 1000 ? size : 1000, 'x'));
                for (size_t i = 0; i < COUNT_OF(makers); i++)
                    assert_is(stats_of(makers[i]).requested.all.current, i == to ? size : 0);
                assert_ok(tally_free(makers[to], block));
            }
        }
    }
    override_with(TALLY_CPU, NULL);
    for (size_t i = 1; i < COUNT_OF(makers); i++)
        assert_ok(tally_allocator_destroy(makers[i]));
    assert_ok(tally_allocator_destroy(pools[1]));
}

static void a_failed_resize_loses_nothing(void **state) {
    (void)state;
    vendor memory = {0};
    tally_allocator *heap = vendor_open(&memory), *limit = limit_over(default_of(TALLY_CPU), 1000);
    override_with(TALLY_CPU, heap);
    void *const original = memset(from_front_door(TALLY_CPU, 100), 'x', 100);
    void *block = original;
    override_with(TALLY_CPU, limit);
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_host_resize(&block, 1001));
    memory.free_answer = TALLY_ERROR_DRIVER;
    assert_fails(TALLY_ERROR_DRIVER, "`free` of", tally_host_resize(&block, 200));
    assert_true(block == original && is_all(block, 100, 'x'));
    memory.free_answer = TALLY_OK;
    assert_ok(tally_default_free(block));
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
    assert_ok(tally_allocator_destroy(heap));
}

static void a_device_block_is_not_resized_as_host_memory(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    override_with(r.device, counting_over(r.pool));
    void *block = from_front_door(r.device, 100);
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_host_resize(&block, 200));
    assert_ok(tally_default_free(block));
    assert_ok(tally_allocator_destroy(override_with(r.device, NULL)));
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest host[] = {
        cmocka_unit_test(zeros_are_written_to_memory_that_is_not_the_librarys),
        cmocka_unit_test(a_wrapper_over_the_built_in_still_leaves_fresh_pages_untouched),
        cmocka_unit_test(a_resize_moves_a_block_from_any_maker_to_the_present_default),
        cmocka_unit_test(a_failed_resize_loses_nothing),
        ON_BOTH_SIMS(a_device_block_is_not_resized_as_host_memory),
    };
    return cmocka_run_group_tests(host, NULL, NULL);
}
