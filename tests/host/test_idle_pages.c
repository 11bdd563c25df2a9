/* When the CPU's idle pages go back, and when they stay. */
#include "host/system.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <tallyheap/streams.h>

static void work_lightly(tally_allocator *pool, int64_t size, int seconds) {
    for (int second = 0; second < seconds; second++) {
        pass_seconds(1);
        assert_ok(tally_free(pool, touched(pool, size, 1)));
    }
}

static void a_spike_goes_back_after_ten_seconds_of_work_at_its_edge(void **state) {
    const int64_t sizes[] = {64, 3 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_ok(tally_free(*state, touched(*state, 128 * MIB, 1)));
        work_lightly(*state, sizes[i], 9);
        assert_at_least(resident_bytes(), 128 * MIB);
        work_lightly(*state, sizes[i], 2);
        assert_at_most(resident_bytes(), 16 * MIB);
        assert_at_most(committed_of(*state), 8 * MIB);
    }
}

static void old_holes_between_live_blocks_go_back_too(void **state) {
    void *kept[128], *gaps[128];
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        gaps[i] = touched(*state, 900 * KIB, 1);
        kept[i] = touched(*state, 1000, 2);
    }
    free_all(*state, gaps, COUNT_OF(gaps));
    pass_seconds(3600);
    warm_cache(*state, 64);
    assert_at_most(resident_bytes(), 16 * MIB);
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        assert_true(holds_only(kept[i], 1000, 2));
    free_all(*state, kept, COUNT_OF(kept));
}

static void idle_pages_go_before_the_process_passes_its_peak(void **state) {
    const char *options[] = {"virtual_memory:True", "virtual_memory:False"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        assert_ok(tally_configure(*state, options[i]));
        void *small[256];
        for (size_t j = 0; j < COUNT_OF(small); j++)
            small[j] = touched(*state, MIB, 1);
        free_all(*state, small, COUNT_OF(small));
        void *large = touched(*state, 256 * MIB, 1);
        assert_at_most(resident_bytes(), 345 * MIB);
        assert_at_most(stats_of(*state).committed.all.peak, 345 * MIB);
        assert_ok(tally_free(*state, large));
    }
}

static void the_cache_gives_way_to_the_rest_of_the_program(void **state) {
    assert_ok(tally_free(*state, touched(*state, 256 * MIB, 1)));
    void *own = mmap(NULL, 256 * MIB, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    assert_at_least(resident_bytes(), 512 * MIB);
    work_lightly(*state, 64, 1);
    assert_at_most(resident_bytes(), 345 * MIB);
    assert_is(munmap(own, 256 * MIB), 0);
}

static void an_outgrown_buffer_keeps_no_pages(void **state) {
    void *buffer = NULL;
    for (int64_t size = 40 * MIB; size <= 120 * MIB; size += 16 * MIB) {
        void *larger = touched(*state, size, 1);
        assert_ok(tally_free(*state, buffer));
        buffer = larger;
    }
    assert_at_most(resident_bytes(), 200 * MIB);
    assert_ok(tally_free(*state, buffer));
}

static void a_block_that_moves_is_not_resident_twice(void **state) {
    void *block = touched(*state, 128 * MIB, 1);
    void *fence = must_alloc(*state, 2 * MIB);
    assert_ok(tally_host_resize(&block, 130 * MIB));
    assert_at_most(resident_bytes(), 144 * MIB);
    assert_true(holds_only(block, 128 * MIB, 1));
    assert_ok(tally_free(*state, block));
    assert_ok(tally_free(*state, fence));
}

static int64_t page_faults(void) {
    struct rusage usage;
    require(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_minflt;
}

static void step(tally_allocator *pool) {
    const int64_t sizes[] = {100, 300 * KIB, 3 * MIB, 9 * MIB, 31 * MIB};
    void *blocks[2 * COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = touched(pool, sizes[i / 2], 1);
    free_all(pool, blocks, COUNT_OF(blocks));
    assert_ok(tally_free(pool, touched(pool, 30 * MIB, 1)));
}

static void a_repeated_step_neither_faults_nor_asks_the_kernel(void **state) {
    step(*state);
    step(*state);
    const int64_t questions = kernel_questions(), faults = page_faults();
    step(*state);
    assert_is(kernel_questions(), questions);
    for (int i = 0; i < 5; i++) {
        pass_seconds(8);
        step(*state);
    }
    assert_at_most(page_faults() - faults, 16);
}

static void zeros(int64_t size, bool fills) {
    void *block = NULL;
    assert_ok(tally_host_alloc_zeroed(1, (uint64_t)size, &block));
    memset(block, 1, fills ? (size_t)size : 1);
    assert_ok(tally_default_free(block));
}

static void large_zeros_drop_dirty_pages_instead_of_clearing_them(void **state) {
    assert_ok(tally_free(*state, touched(*state, 128 * MIB, 1)));
    zeros(128 * MIB, false);
    assert_at_most(resident_bytes(), 16 * MIB);
}

/* A network card would go on using the pages that it was given, and the program new ones. */
static void zeros_leave_a_pinned_range_its_pages(void **state) {
    void *registered = touched(*state, 64 * MIB, 1), *block = NULL;
    assert_ok(tally_pin(*state, registered, 64 * MIB));
    assert_ok(tally_free(*state, registered));
    const int64_t resident = resident_bytes();
    assert_ok(tally_host_alloc_zeroed(1, 64 * MIB, &block));
    assert_ptr_equal(block, registered);
    assert_at_least(resident_bytes(), resident - 4 * MIB);
    assert_true(holds_only(block, 64 * MIB, 0));
    assert_ok(tally_unpin(*state, registered, 64 * MIB));
    assert_ok(tally_default_free(block));
}

static void a_loop_over_small_zeros_of_any_sizes_keeps_its_pages(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++)
        zeros(MIB, true);
    const int64_t faults = page_faults();
    for (int64_t size = 200 * KIB; size < MIB; size += 50 * KIB)
        zeros(size, true);
    assert_at_most(page_faults() - faults, 16);
}

int main(void) {
    const struct CMUnitTest idle[] = {
        ON_NEW_POOL(a_spike_goes_back_after_ten_seconds_of_work_at_its_edge),
        ON_NEW_POOL(old_holes_between_live_blocks_go_back_too),
        ON_NEW_POOL(idle_pages_go_before_the_process_passes_its_peak),
        ON_NEW_POOL(the_cache_gives_way_to_the_rest_of_the_program),
        ON_NEW_POOL(an_outgrown_buffer_keeps_no_pages),
        ON_NEW_POOL(a_block_that_moves_is_not_resident_twice),
        ON_NEW_POOL(a_repeated_step_neither_faults_nor_asks_the_kernel),
        ON_NEW_POOL(large_zeros_drop_dirty_pages_instead_of_clearing_them),
        ON_NEW_POOL(zeros_leave_a_pinned_range_its_pages),
        ON_NEW_POOL(a_loop_over_small_zeros_of_any_sizes_keeps_its_pages),
    };
    return cmocka_run_group_tests(idle, NULL, NULL);
}
