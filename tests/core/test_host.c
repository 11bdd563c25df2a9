/* Real memory: resident pages, zeroed blocks and resizing. */
#include "support/rig.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static tally_allocator *cpu;

static int open_cpu(void **state) {
    (void)state;
    return tally_default_allocator(TALLY_CPU, &cpu);
}

static int empty_the_cache(void **state) {
    (void)state;
    return tally_verify(cpu) || tally_trim(cpu);
}

static int64_t process_resident_bytes(void) {
    char line[128];
    FILE *statm = fopen("/proc/self/statm", "r");
    require(statm && fgets(line, sizeof line, statm));
    fclose(statm);
    return strtoll(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE);
}

static int64_t resident_bytes_of(char *block, int64_t size) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    unsigned char *flags = test_malloc((size_t)(size / page));
    assert_is(mincore(block - (intptr_t)block % page, (size_t)(size / page * page), flags), 0);
    int64_t resident = 0;
    for (int64_t i = 0; i < size / page; i++)
        resident += (flags[i] & 1) * page;
    test_free(flags);
    return resident;
}

static bool is_filled_with(const char *block, int64_t size, char value) {
    return block[0] == value && memcmp(block, block + 1, (size_t)size - 1) == 0;
}

static char *filled_block(int64_t size, char value) {
    return memset(must_alloc(cpu, size), value, (size_t)size);
}

static void *touch_much_and_keep_little(void *kept) {
    void *large;
    require_ok(tally_alloc(cpu, 64 * MIB, 0, NULL, &large));
    memset(large, 1, 64 * MIB);
    require_ok(tally_alloc(cpu, 64, 0, NULL, kept));
    memset(*(void **)kept, 1, 64);
    require_ok(tally_free(cpu, large));
    return NULL;
}

static void finished_threads_leave_nothing_resident_after_a_trim(void **state) {
    (void)state;
    skip_under_emulation("the emulator's own memory is resident too");
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    skip(); /* the sanitizer's shadow memory is resident too */
#endif
    const int64_t baseline = process_resident_bytes();
    void *kept[20];
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        pthread_t thread;
        assert_is(pthread_create(&thread, NULL, touch_much_and_keep_little, &kept[i]), 0);
        assert_is(pthread_join(thread, NULL), 0);
    }
    assert_at_least(process_resident_bytes(), 64 * MIB);
    assert_ok(tally_trim(cpu));
    assert_at_most(process_resident_bytes(), baseline + 8 * MIB);
    free_all(cpu, kept, COUNT_OF(kept));
}

static void trim_spares_the_bytes_of_live_neighbours(void **state) {
    (void)state;
    const int64_t size = 3 * MIB + 64;
    void *kept[4], *gaps[4];
    for (size_t i = 0; i < 4; i++) {
        gaps[i] = filled_block(2 * size, 1);
        kept[i] = filled_block(size, 2);
    }
    free_all(cpu, gaps, 4);
    assert_ok(tally_trim(cpu));
    for (size_t i = 0; i < 4; i++)
        assert_true(is_filled_with(kept[i], size, 2));
    free_all(cpu, kept, 4);
}

static void a_zeroed_block_is_zero_on_reused_memory(void **state) {
    (void)state;
    const int64_t sizes[] = {1, 100, 5000, MIB, MIB + 1, 7 * MIB + 3, 40 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        /* The larger block lies partly on dirty memory, and partly on fresh. */
        for (uint64_t count = 1; count <= 2; count++) {
            assert_ok(tally_default_free(filled_block(sizes[i], 7)));
            void *block;
            assert_ok(tally_host_alloc_zeroed(count, (uint64_t)sizes[i], &block));
            assert_true(is_filled_with(block, (int64_t)count * sizes[i], 0));
            assert_is(stats_of(cpu).requested.all.current, (int64_t)count * sizes[i]);
            assert_ok(tally_default_free(block));
        }
    }
}

static void a_large_zeroed_block_leaves_its_pages_untouched(void **state) {
    (void)state;
    for (int round = 0; round < 2; round++) {
        void *block;
        assert_ok(tally_host_alloc_zeroed(256, MIB, &block));
        assert_at_most(resident_bytes_of(block, 256 * MIB), 2 * PAGE);
        assert_ok(tally_default_free(block));
    }
}

static void a_zeroed_block_checks_its_product(void **state) {
    (void)state;
    const tally_stats before = stats_of(cpu);
    void *block = &block;
    assert_ok(tally_host_alloc_zeroed(0, 8, &block));
    assert_null(block);
    assert_status(TALLY_ERROR_SIZE_OVERFLOW, tally_host_alloc_zeroed(4 * GIB, 4 * GIB, &block));
    assert_same_stats(stats_of(cpu), before);
}

static void a_resize_keeps_the_bytes_and_counts_as_a_free_and_an_allocation(void **state) {
    (void)state;
    const int64_t sizes[] = {100, 110, 5000, 3 * MIB, 40 * MIB + 1, 9 * MIB, 2000, 1};
    void *block = filled_block(sizes[0], 0);
    void *fences[COUNT_OF(sizes)] = {0};
    for (size_t i = 1; i < COUNT_OF(sizes); i++) {
        /* A neighbour makes every other resize move the block. */
        if (i % 2 == 0)
            fences[i] = filled_block(sizes[i - 1], 99);
        const tally_stats before = stats_of(cpu);
        assert_ok(tally_host_resize(&block, (uint64_t)sizes[i]));
        const int64_t kept = sizes[i] < sizes[i - 1] ? sizes[i] : sizes[i - 1];
        assert_true(is_filled_with(block, kept, (char)(i - 1)));
        memset(block, (int)i, (size_t)sizes[i]);
        assert_true(!fences[i] || is_filled_with(fences[i], sizes[i - 1], 99));

        const tally_stats after = stats_of(cpu);
        assert_is(after.requested.all.current - before.requested.all.current,
                  sizes[i] - sizes[i - 1]);
        assert_is(after.num_allocs, before.num_allocs + 1);
        assert_is(after.num_frees, before.num_frees + 1);
        assert_ok(tally_verify(cpu));
    }
    assert_ok(tally_default_free(block));
    free_all(cpu, fences, COUNT_OF(fences));
}

static void a_resize_leaves_untouched_pages_untouched(void **state) {
    (void)state;
    void *block;
    assert_ok(tally_host_alloc_zeroed(128, MIB, &block));
    memset(block, 5, 100);
    void *fence = must_alloc(cpu, 2 * MIB);
    assert_ok(tally_host_resize(&block, 256 * MIB));
    assert_at_most(resident_bytes_of(block, 256 * MIB), 2 * PAGE);
    assert_true(is_filled_with(block, 100, 5));
    assert_true(is_filled_with((char *)block + 100, 128 * MIB - 100, 0));
    assert_ok(tally_default_free(block));
    assert_ok(tally_default_free(fence));
}

static void a_resize_from_null_allocates_and_to_zero_frees(void **state) {
    (void)state;
    void *block = NULL;
    assert_ok(tally_host_resize(&block, 100));
    assert_is(stats_of(cpu).requested.all.current, 100);
    assert_ok(tally_host_resize(&block, 0));
    assert_null(block);
    assert_is(stats_of(cpu).requested.all.current, 0);
}

static void a_failed_resize_keeps_the_block(void **state) {
    (void)state;
    void *const original = filled_block(4 * MIB, 3);
    void *block = original, *unknown = &block;
    assert_ok(tally_configure(cpu, "limit:32MiB"));
    const tally_status status = tally_host_resize(&block, 64 * MIB);
    assert_ok(tally_configure(cpu, "limit:none"));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, status);
    assert_status(TALLY_ERROR_SIZE_OVERFLOW, tally_host_resize(&block, UINT64_MAX));
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_host_resize(&unknown, 100));
    assert_ptr_equal(block, original);
    assert_true(is_filled_with(block, 4 * MIB, 3));
    assert_ok(tally_default_free(block));
}

int main(void) {
    struct CMUnitTest host[] = {
        cmocka_unit_test(finished_threads_leave_nothing_resident_after_a_trim),
        cmocka_unit_test(trim_spares_the_bytes_of_live_neighbours),
        cmocka_unit_test(a_zeroed_block_is_zero_on_reused_memory),
        cmocka_unit_test(a_large_zeroed_block_leaves_its_pages_untouched),
        cmocka_unit_test(a_zeroed_block_checks_its_product),
        cmocka_unit_test(a_resize_keeps_the_bytes_and_counts_as_a_free_and_an_allocation),
        cmocka_unit_test(a_resize_leaves_untouched_pages_untouched),
        cmocka_unit_test(a_resize_from_null_allocates_and_to_zero_frees),
        cmocka_unit_test(a_failed_resize_keeps_the_block),
    };
    for (size_t i = 0; i < COUNT_OF(host); i++)
        host[i].teardown_func = empty_the_cache;
    return cmocka_run_group_tests(host, open_cpu, NULL);
}
