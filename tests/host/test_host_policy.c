/* The CPU's policy alone: figures in, a decision out. */
#include "pool/policy/host_cache.h"
#include "support/check.h"

static int64_t excess(int64_t in_use, int64_t idle, int64_t fresh, int64_t peak, uint64_t limit) {
    const th_host_figures process = {(uint64_t)(in_use + idle), (uint64_t)idle, (uint64_t)fresh,
                                     (uint64_t)peak, limit};
    return (int64_t)th_host_excess(&process);
}

static void what_stays_is_within_a_fifth_of_the_peak_and_never_negative(void **state) {
    (void)state;
    for (int64_t peak = MIB; peak <= 512 * GIB; peak *= 2) {
        for (int64_t fresh = 0; fresh <= 2 * peak; fresh += peak / 4) {
            const int64_t in_use = peak / 2, idle = peak;
            const int64_t next_peak = in_use + fresh > peak ? in_use + fresh : peak;
            const int64_t gone = excess(in_use, idle, fresh, peak, UINT64_MAX);
            assert_at_most(gone, idle);
            assert_at_most(in_use + idle + fresh - gone, next_peak + next_peak / 5 + 32 * MIB);
        }
    }
}

static void a_heap_with_some_holes_keeps_its_cache(void **state) {
    (void)state;
    assert_is(excess(100 * MIB, 900 * MIB, 150 * MIB, 1000 * MIB, UINT64_MAX), 0);
    assert_is(excess(MIB, 32 * MIB, GIB, MIB, UINT64_MAX), 0);
}

static void a_request_that_may_stay_untouched_earns_no_slack(void **state) {
    (void)state;
    assert_at_least(excess(0, GIB, 100 * GIB, GIB, UINT64_MAX), 800 * MIB);
}

static void the_cache_stays_clear_of_a_cgroups_limit(void **state) {
    (void)state;
    assert_is(excess(500 * MIB, 400 * MIB, 0, GIB, GIB), 0);
    assert_between(excess(500 * MIB, 500 * MIB, 0, GIB, GIB), 40 * MIB, 80 * MIB);
}

static th_host_trend trend_after(th_host_trend trend, int first, int last) {
    for (int size = first; size <= last; size++)
        trend = th_trend_after_request(trend, (uint64_t)size * GIB);
    return trend;
}

static void only_sizes_that_keep_rising_are_outgrown(void **state) {
    (void)state;
    th_host_trend trend = trend_after((th_host_trend){0}, 1, 3);
    assert_false(th_is_outgrown(&trend, GIB));
    trend = trend_after(trend, 4, 5);
    assert_true(th_is_outgrown(&trend, 4 * GIB));
    assert_false(th_is_outgrown(&trend, 5 * GIB));

    const th_host_trend repeated = trend_after(trend, 1, 5);
    assert_false(th_is_outgrown(&repeated, GIB));
    for (int step = 0; step < 20; step++)
        trend = trend_after(trend, 5, 5);
    assert_false(th_is_outgrown(&trend, GIB));
}

static void huge_pages_lie_inside_blocks_of_numpys_size(void **state) {
    (void)state;
    assert_int_equal(th_huge_part((th_span){PAGE - 64, 4 * MIB - 64}, PAGE, 1).size, 0);
    const th_span part = th_huge_part((th_span){PAGE, 5 * PAGE}, PAGE, 1);
    assert_int_equal(part.address, 2 * PAGE);
    assert_int_equal(part.size, 3 * PAGE);
    assert_int_equal(th_huge_part((th_span){PAGE, 5 * PAGE}, PAGE, 30000).size, 0);
}

int main(void) {
    const struct CMUnitTest policy[] = {
        cmocka_unit_test(what_stays_is_within_a_fifth_of_the_peak_and_never_negative),
        cmocka_unit_test(a_heap_with_some_holes_keeps_its_cache),
        cmocka_unit_test(a_request_that_may_stay_untouched_earns_no_slack),
        cmocka_unit_test(the_cache_stays_clear_of_a_cgroups_limit),
        cmocka_unit_test(only_sizes_that_keep_rising_are_outgrown),
        cmocka_unit_test(huge_pages_lie_inside_blocks_of_numpys_size),
    };
    return cmocka_run_group_tests(policy, NULL, NULL);
}
