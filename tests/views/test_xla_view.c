/* The books as XLA and PJRT see them. */
#include "support/rig.h"

#include <string.h>
#include <tallyheap/views.h>

static tally_xla_stats xla_of(tally_allocator *allocator) {
    tally_xla_stats stats;
    assert_ok(tally_get_xla_stats(allocator, &stats));
    return stats;
}

/* Leaves a state in which as many figures as possible differ. */
static void *make_history(const rig *r) {
    void *freed[] = {must_alloc(r->pool, 12 * MIB), must_alloc(r->pool, 20 * MIB)};
    free_all(r->pool, freed, 2);
    assert_ok(tally_trim(r->pool));
    return must_alloc(r->pool, 4000);
}

static void the_eleven_figures_come_in_xlas_order(void **state) {
    rig r = rig_open(backend_of(state), "capacity:1GiB", NULL);
    void *block = make_history(&r);
    int64_t figures[12] = {[11] = 77};
    assert_ok(tally_get_xla_stats(r.pool, (tally_xla_stats *)figures));
    const int64_t expected[] = {3, 4096,      32 * MIB,    20 * MIB, GIB,      0,
                                0, INT64_MIN, PAGE - 4096, PAGE,     32 * MIB, 77};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_is(figures[i], expected[i]);
    assert_ok(tally_free(r.pool, block));
    assert_is(xla_of(r.pool).num_allocs, 3);
    rig_close(&r);
}

static void the_limit_is_the_lower_of_the_option_and_the_device(void **state) {
    rig r = rig_open(backend_of(state), "capacity:1GiB", "limit:64MiB");
    assert_is(xla_of(r.pool).bytes_limit, 64 * MIB);
    assert_ok(tally_configure(r.pool, "limit:2GiB"));
    assert_is(xla_of(r.pool).bytes_limit, GIB);
    rig_close(&r);
}

static void clearing_changes_three_figures_and_not_the_books(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *block = make_history(&r);
    const tally_stats books = stats_of(r.pool);
    tally_xla_stats expected = xla_of(r.pool);
    expected.num_allocs = expected.largest_alloc_size = 0;
    expected.peak_bytes_in_use = expected.bytes_in_use;
    for (int round = 0; round < 2; round++) {
        assert_ok(tally_clear_xla_stats(r.pool));
        const tally_xla_stats cleared = xla_of(r.pool);
        assert_memory_equal(&cleared, &expected, sizeof expected);
        assert_same_stats(stats_of(r.pool), books);
    }
    warm_cache(r.pool, 1024);
    assert_is(xla_of(r.pool).num_allocs, 1);
    assert_is(xla_of(r.pool).largest_alloc_size, 1024);
    assert_is(xla_of(r.pool).peak_bytes_in_use, expected.bytes_in_use + 1024);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void the_resets_of_the_books_apply_after_a_clear_too(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 8 * MIB);
    assert_ok(tally_clear_xla_stats(r.pool));
    warm_cache(r.pool, 4 * MIB);
    assert_ok(tally_reset_peaks(r.pool));
    assert_is(xla_of(r.pool).peak_bytes_in_use, 0);
    assert_is(xla_of(r.pool).num_allocs, 1);
    assert_ok(tally_reset_cumulative(r.pool));
    warm_cache(r.pool, MIB);
    assert_is(xla_of(r.pool).num_allocs, 1);
    assert_is(xla_of(r.pool).peak_bytes_in_use, MIB);
    rig_close(&r);
}

enum { PJRT_SIZE = 201, ROOM = 256, UNTOUCHED = 0xA5 };

static tally_status fill_pjrt(tally_allocator *allocator, unsigned char *args, uint64_t size) {
    memset(args, UNTOUCHED, ROOM);
    memcpy(args, &size, sizeof size);
    return tally_get_pjrt_stats(allocator, args);
}

static int64_t value_at(const unsigned char *args, size_t offset) {
    int64_t value = 0;
    memcpy(&value, args + offset, sizeof value);
    return value;
}

static void pjrt_gets_each_figure_at_its_offset(void **state) {
    rig r = rig_open(backend_of(state), "capacity:1GiB", NULL);
    void *block = make_history(&r);
    unsigned char args[ROOM];
    assert_ok(fill_pjrt(r.pool, args, PJRT_SIZE));
    assert_is(value_at(args, 24), 4096);
    const struct {
        size_t offset;
        int64_t value, is_set;
    } pairs[] = {{32, 32 * MIB, 1}, {48, 3, 1},         {64, 20 * MIB, 1}, {80, GIB, 1},
                 {96, 0, 1},        {112, 0, 1},        {128, 0, 0},       {144, PAGE - 4096, 1},
                 {160, PAGE, 1},    {176, 32 * MIB, 1}, {192, 0, 0}};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        assert_is(value_at(args, pairs[i].offset), pairs[i].value);
        assert_is(args[pairs[i].offset + 8], pairs[i].is_set);
    }
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void pjrt_gets_only_the_results_that_fit_its_struct_size(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    unsigned char whole[ROOM];
    unsigned char args[ROOM];
    assert_ok(fill_pjrt(r.pool, whole, PJRT_SIZE));
    for (uint64_t size = 0; size <= ROOM; size++) {
        assert_status(size < 32 ? TALLY_ERROR_INVALID_ARGUMENT : TALLY_OK,
                      fill_pjrt(r.pool, args, size));
        for (size_t at = 8; at < ROOM; at++) {
            const size_t field_end = at < 32 ? 32 : at / 16 * 16 + 9;
            const bool is_written = at >= 24 && at < PJRT_SIZE && field_end <= size;
            assert_is(args[at], is_written ? whole[at] : UNTOUCHED);
        }
    }
    rig_close(&r);
}

static void null_arguments_are_refused(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_xla_stats stats;
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_xla_stats(NULL, &stats));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_xla_stats(r.pool, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_clear_xla_stats(NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_pjrt_stats(r.pool, NULL));
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_SIMS(the_eleven_figures_come_in_xlas_order),
        ON_BOTH_SIMS(the_limit_is_the_lower_of_the_option_and_the_device),
        ON_ALL_BACKENDS(clearing_changes_three_figures_and_not_the_books),
        ON_ALL_BACKENDS(the_resets_of_the_books_apply_after_a_clear_too),
        ON_BOTH_SIMS(pjrt_gets_each_figure_at_its_offset),
        ON_BACKEND(pjrt_gets_only_the_results_that_fit_its_struct_size, RIG_HOST, "host"),
        ON_BACKEND(null_arguments_are_refused, RIG_HOST, "host"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
