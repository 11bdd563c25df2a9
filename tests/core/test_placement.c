/* Where blocks go: alignment, rounding, splitting, merging and repeatability. */
#include "support/rig.h"

#include <string.h>

static void blocks_are_rounded_to_the_devices_alignment(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const int64_t unit = r.backend == RIG_HOST ? 64 : 512;
    const int64_t sizes[] = {1, unit - 1, unit, unit + 1, MIB, MIB + 1, 21 * MIB + 1};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *block = must_alloc(r.pool, sizes[i]);
        const tally_stats stats = stats_of(r.pool);
        assert_is((intptr_t)block % unit, 0);
        assert_is(stats.requested.all.current, sizes[i]);
        assert_is(stats.allocated.all.current, (sizes[i] + unit - 1) / unit * unit);
        assert_ok(tally_free(r.pool, block));
    }
    rig_close(&r);
}

static void every_power_of_two_alignment_is_honoured(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const uint64_t sizes[] = {100, 3 * MIB + 100};
    void *blocks[COUNT_OF(sizes) * 27];
    size_t count = 0;
    for (uint64_t alignment = 1; alignment <= 64 * MIB; alignment *= 2) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++, count++) {
            assert_ok(tally_alloc(r.pool, sizes[i], alignment, NULL, &blocks[count]));
            assert_int_equal((uintptr_t)blocks[count] % alignment, 0);
            rig_verify(&r);
        }
    }
    free_all(r.pool, blocks, count);
    rig_close(&r);
}

static void a_cached_block_splits_and_merges_again(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 64 * MIB);
    const int64_t driver_allocs = stats_of(r.pool).num_driver_allocs;

    void *quarters[4];
    for (size_t i = 0; i < 4; i++)
        quarters[i] = must_alloc(r.pool, 16 * MIB);
    const size_t order[] = {0, 2, 3, 1};
    for (size_t i = 0; i < 4; i++)
        assert_ok(tally_free(r.pool, quarters[order[i]]));
    warm_cache(r.pool, 64 * MIB);

    assert_is(stats_of(r.pool).num_driver_allocs, driver_allocs);
    assert_is(stats_of(r.pool).num_cache_hits, 5);
    rig_close(&r);
}

static void a_request_takes_the_smallest_hole_that_fits(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const int64_t hole_sizes[] = {256 * KIB, 16 * KIB, 64 * KIB, 128 * KIB};
    void *holes[4], *fences[4];
    for (size_t i = 0; i < 4; i++) {
        holes[i] = must_alloc(r.pool, hole_sizes[i]);
        fences[i] = must_alloc(r.pool, KIB);
    }
    const void *tightest = holes[2];
    free_all(r.pool, holes, 4);

    void *block = must_alloc(r.pool, 48 * KIB);
    assert_true(ranges_overlap(block, 48 * KIB, tightest, 64 * KIB));
    assert_ok(tally_free(r.pool, block));
    free_all(r.pool, fences, 4);
    rig_close(&r);
}

static void a_small_block_does_not_pin_large_memory(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 64 * MIB);
    void *small = must_alloc(r.pool, 512);
    assert_ok(tally_trim(r.pool));
    assert_is(stats_of(r.pool).committed.small.current, PAGE);
    assert_is(stats_of(r.pool).committed.large.current, 0);
    assert_ok(tally_free(r.pool, small));
    rig_close(&r);
}

static void sizes_beyond_32_bits_are_exact(void **state) {
    rig r = rig_open(backend_of(state), "capacity:80GiB", NULL);
    const int64_t size = 33 * GIB + 512;
    void *blocks[] = {must_alloc(r.pool, size), must_alloc(r.pool, size)};
    assert_false(ranges_overlap(blocks[0], size, blocks[1], size));
    rig_write(&r, NULL, blocks[1], size);
    assert_is(stats_of(r.pool).allocated.all.current, 2 * size);
    free_all(r.pool, blocks, 2);
    rig_close(&r);
}

static void the_number_of_blocks_has_no_cap(void **state) {
    enum { BLOCKS = 300000 };
    rig r = rig_open(backend_of(state), NULL, NULL);
    void **blocks = test_malloc(BLOCKS * sizeof *blocks);
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = must_alloc(r.pool, 512);
    assert_is(stats_of(r.pool).blocks.all.current, BLOCKS);
    rig_verify(&r);
    free_all(r.pool, blocks, BLOCKS);
    test_free(blocks);
    rig_close(&r);
}

enum { STEP_BLOCKS = 10 };

/* Twenty operations, with ties in size among both small and large blocks. */
static void run_step(tally_allocator *pool, void **addresses) {
    static const int64_t sizes[STEP_BLOCKS] = {4 * MIB, 4 * KIB, 4 * MIB,  4 * KIB, 12 * MIB,
                                               4 * MIB, 4 * KIB, 12 * MIB, 4 * MIB, 4 * KIB};
    /* A block's first mention allocates it, and its second frees it. */
    static const int order[2 * STEP_BLOCKS] = {0, 1, 2, 3, 4, 0, 1, 5, 6, 7,
                                               4, 2, 8, 3, 9, 7, 5, 9, 8, 6};
    memset(addresses, 0, STEP_BLOCKS * sizeof *addresses);
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        const int block = order[i];
        if (addresses[block])
            assert_ok(tally_free(pool, addresses[block]));
        else
            addresses[block] = must_alloc(pool, sizes[block]);
    }
}

static void a_repeated_step_gets_the_same_addresses(void **state) {
    enum { WARM_UP = 3 };
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *expected[STEP_BLOCKS], *addresses[STEP_BLOCKS];
    for (int step = 0; step < WARM_UP; step++)
        run_step(r.pool, expected);
    for (int step = WARM_UP; step < 100; step++) {
        run_step(r.pool, addresses);
        assert_memory_equal(addresses, expected, sizeof expected);
    }
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest placement[] = {
        ON_ALL_BACKENDS(blocks_are_rounded_to_the_devices_alignment),
        ON_ALL_BACKENDS(every_power_of_two_alignment_is_honoured),
        ON_ALL_BACKENDS(a_cached_block_splits_and_merges_again),
        ON_ALL_BACKENDS(a_request_takes_the_smallest_hole_that_fits),
        ON_ALL_BACKENDS(a_small_block_does_not_pin_large_memory),
        ON_BOTH_SIMS(sizes_beyond_32_bits_are_exact),
        ON_ALL_BACKENDS(the_number_of_blocks_has_no_cap),
        ON_ALL_BACKENDS(a_repeated_step_gets_the_same_addresses),
    };
    return cmocka_run_group_tests(placement, NULL, NULL);
}
