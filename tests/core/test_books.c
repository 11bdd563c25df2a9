/* The counters and their two resets. */
#include "support/books.h"
#include "support/rig.h"

#include <string.h>

static void a_new_pool_has_empty_books(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    assert_same_stats(stats_of(r.pool), (tally_stats){0});
    rig_close(&r);
}

static void blocks_are_small_up_to_one_mebibyte(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *blocks[] = {must_alloc(r.pool, MIB), must_alloc(r.pool, MIB + 1)};
    const tally_quantity requested = stats_of(r.pool).requested;
    assert_is(requested.small.current, MIB);
    assert_is(requested.large.current, MIB + 1);
    assert_is(requested.all.current, 2 * MIB + 1);
    free_all(r.pool, blocks, 2);
    rig_close(&r);
}

static void the_overall_peak_is_not_the_sum_of_the_parts(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, MIB);
    warm_cache(r.pool, 4 * MIB);
    const tally_quantity allocated = stats_of(r.pool).allocated;
    assert_is(allocated.small.peak, MIB);
    assert_is(allocated.large.peak, 4 * MIB);
    assert_is(allocated.all.peak, 4 * MIB);
    rig_close(&r);
}

static void resetting_peaks_changes_nothing_else(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 32 * MIB);
    warm_cache(r.pool, 100);
    void *block = must_alloc(r.pool, 4 * MIB);
    const tally_stats before = stats_of(r.pool);

    assert_ok(tally_reset_peaks(r.pool));
    assert_same_stats(stats_of(r.pool), with_peaks_reset(before));
    assert_is(stats_of(r.pool).allocated.all.current, 4194304);
    assert_is(stats_of(r.pool).allocated.all.peak, 4194304);

    assert_ok(tally_free(r.pool, block));
    assert_is(stats_of(r.pool).allocated.all.current, 0);
    rig_close(&r);
}

static void a_peak_after_a_reset_includes_older_live_blocks(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *blocks[2] = {must_alloc(r.pool, 4 * MIB)};
    assert_ok(tally_reset_peaks(r.pool));
    blocks[1] = must_alloc(r.pool, 2 * MIB);
    free_all(r.pool, blocks, 2);

    const tally_stats stats = stats_of(r.pool);
    assert_is(stats.allocated.all.current, 0);
    assert_is(stats.allocated.all.peak, 6 * MIB);
    assert_is(stats.num_allocs, 2);
    assert_is(stats.num_frees, 2);
    rig_close(&r);
}

static void resetting_cumulative_counts_changes_nothing_else(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    warm_cache(r.pool, 32 * MIB);
    warm_cache(r.pool, 32 * MIB);
    assert_ok(tally_trim(r.pool));
    void *block = must_alloc(r.pool, 4 * MIB);
    expect_oom(r.pool, 62 * MIB, NULL, TALLY_OOM_OVER_LIMIT);
    const tally_stats before = stats_of(r.pool);

    assert_ok(tally_reset_cumulative(r.pool));
    assert_same_stats(stats_of(r.pool), with_cumulative_reset(before));
    rig_verify(&r);

    assert_ok(tally_free(r.pool, block));
    const tally_gauge allocated = stats_of(r.pool).allocated.all;
    assert_is(allocated.current, 0);
    assert_is(allocated.added, 0);
    assert_is(allocated.removed, 4 * MIB);
    rig_close(&r);
}

static void each_pool_keeps_its_own_books(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_allocator *other;
    assert_ok(tally_pool_create(r.device, NULL, &other));
    warm_cache(other, 4 * MIB);
    assert_is(stats_of(other).num_allocs, 1);
    assert_same_stats(stats_of(r.pool), (tally_stats){0});
    assert_ok(tally_allocator_destroy(other));
    rig_close(&r);
}

static void a_shorter_struct_is_filled_only_as_far_as_its_size(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 100);
    tally_stats stats, untouched;
    memset(&untouched, 0x5a, sizeof untouched);
    stats = untouched;
    stats.struct_size = offsetof(tally_stats, allocated);

    assert_ok(tally_get_stats(r.pool, &stats));
    assert_int_equal(stats.struct_size, offsetof(tally_stats, allocated));
    assert_is(stats.requested.all.peak, 100);
    assert_memory_equal(&stats.allocated, &untouched.allocated, sizeof stats.allocated);
    assert_is(stats.num_ooms, untouched.num_ooms);
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest books[] = {
        ON_ALL_BACKENDS(a_new_pool_has_empty_books),
        ON_ALL_BACKENDS(blocks_are_small_up_to_one_mebibyte),
        ON_ALL_BACKENDS(the_overall_peak_is_not_the_sum_of_the_parts),
        ON_ALL_BACKENDS(resetting_peaks_changes_nothing_else),
        ON_ALL_BACKENDS(a_peak_after_a_reset_includes_older_live_blocks),
        ON_ALL_BACKENDS(resetting_cumulative_counts_changes_nothing_else),
        ON_ALL_BACKENDS(each_pool_keeps_its_own_books),
        ON_ALL_BACKENDS(a_shorter_struct_is_filled_only_as_far_as_its_size),
    };
    return cmocka_run_group_tests(books, NULL, NULL);
}
