/* How much memory a pool takes from the driver, and when it gives it back. */
#include "support/rig.h"

static void trim_gives_everything_back_and_the_pool_stays_usable(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 64 * MIB);
    assert_is(stats_of(r.pool).cached.all.current, 64 * MIB);
    assert_ok(tally_trim(r.pool));
    assert_is(committed_of(r.pool), 0);
    rig_verify(&r);

    void *block = must_alloc(r.pool, 16 * MIB);
    assert_between(committed_of(r.pool), 16 * MIB, 16 * MIB + PAGE);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void trim_releases_the_gaps_between_live_blocks(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *kept[3], *gaps[3];
    for (size_t i = 0; i < 3; i++) {
        gaps[i] = must_alloc(r.pool, 32 * MIB);
        kept[i] = must_alloc(r.pool, 16 * MIB);
    }
    free_all(r.pool, gaps, 3);
    assert_ok(tally_trim(r.pool));
    assert_is(committed_of(r.pool), 48 * MIB);
    for (size_t i = 0; i < 3; i++)
        rig_write(&r, NULL, kept[i], 16 * MIB);
    free_all(r.pool, kept, 3);
    rig_close(&r);
}

static void a_cache_hit_makes_no_driver_call(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 4 * KIB);
    warm_cache(r.pool, 30 * MIB);
    const tally_sim_report before = rig_report(&r);
    for (int i = 0; i < 50; i++) {
        warm_cache(r.pool, 4 * KIB);
        warm_cache(r.pool, 30 * MIB);
    }
    assert_is(rig_report(&r).driver_calls, before.driver_calls);
    assert_is(rig_report(&r).event_calls, before.event_calls);
    assert_is(stats_of(r.pool).num_cache_hits, 100);
    rig_close(&r);
}

static void a_spike_does_not_stay_in_a_bounded_cache(void **state) {
    rig r = rig_open(backend_of(state), NULL, "cache_limit:32MiB");
    void *kept = must_alloc(r.pool, 2 * MIB);
    warm_cache(r.pool, 512 * MIB);
    warm_cache(r.pool, 8 * MIB);
    const int64_t driver_calls = rig_report(&r).driver_calls;
    for (int step = 1; step < 100; step++) {
        void *block = must_alloc(r.pool, 8 * MIB);
        assert_at_most(committed_of(r.pool), 42 * MIB);
        assert_ok(tally_free(r.pool, block));
    }
    assert_is(rig_report(&r).driver_calls, driver_calls);
    assert_ok(tally_free(r.pool, kept));
    rig_close(&r);
}

static void the_cache_bound_holds_after_every_free(void **state) {
    rig r = rig_open(backend_of(state), NULL, "cache_limit:40MiB");
    void *blocks[8];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(r.pool, 16 * MIB);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        assert_ok(tally_free(r.pool, blocks[i]));
        assert_at_most(stats_of(r.pool).cached.all.current, 40 * MIB);
    }
    rig_close(&r);
}

static void a_cache_bound_of_zero_keeps_nothing(void **state) {
    rig r = rig_open(backend_of(state), NULL, "cache_limit:0");
    warm_cache(r.pool, 100);
    warm_cache(r.pool, 5 * MIB);
    assert_is(committed_of(r.pool), 0);
    rig_close(&r);
}

static void growing_requests_do_not_pile_up_in_the_cache(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    for (int64_t size = 2 * MIB; size <= 128 * MIB; size += 2 * MIB)
        warm_cache(r.pool, size);
    const int64_t most = r.backend == RIG_SIM_PLAIN ? 256 * MIB : 128 * MIB;
    assert_between(stats_of(r.pool).committed.all.peak, 128 * MIB, most);
    rig_close(&r);
}

static void segments_come_in_three_sizes(void **state) {
    (void)state;
    const struct {
        int64_t request, segment;
    } cases[] = {{1, 2 * MIB},        {MIB, 2 * MIB},       {MIB + 1, 20 * MIB},
                 {9 * MIB, 20 * MIB}, {10 * MIB, 10 * MIB}, {10 * MIB + 1, 12 * MIB}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rig r = rig_open(RIG_SIM_PLAIN, NULL, NULL);
        warm_cache(r.pool, cases[i].request);
        assert_is(committed_of(r.pool), cases[i].segment);
        assert_is(rig_report(&r).allocate_calls, 1);
        rig_close(&r);
    }
}

static void a_refused_reservation_is_retried_smaller(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "max_reservation:32GiB", NULL);
    void *block = must_alloc(r.pool, 16 * MIB);
    assert_between(rig_report(&r).reserved_bytes, 16 * MIB, 32 * GIB);
    assert_is(committed_of(r.pool), 16 * MIB);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void a_pool_outgrows_its_first_reservation(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "max_reservation:64MiB", NULL);
    void *blocks[10];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = must_alloc(r.pool, 40 * MIB);
        rig_write(&r, NULL, blocks[i], 40 * MIB);
    }
    assert_is(committed_of(r.pool), 400 * MIB);
    free_all(r.pool, blocks, COUNT_OF(blocks));
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest cache[] = {
        ON_ALL_BACKENDS(trim_gives_everything_back_and_the_pool_stays_usable),
        ON_BOTH_SIMS(trim_releases_the_gaps_between_live_blocks),
        ON_BOTH_SIMS(a_cache_hit_makes_no_driver_call),
        ON_BOTH_SIMS(a_spike_does_not_stay_in_a_bounded_cache),
        ON_ALL_BACKENDS(the_cache_bound_holds_after_every_free),
        ON_ALL_BACKENDS(a_cache_bound_of_zero_keeps_nothing),
        ON_ALL_BACKENDS(growing_requests_do_not_pile_up_in_the_cache),
        cmocka_unit_test(segments_come_in_three_sizes),
        cmocka_unit_test(a_refused_reservation_is_retried_smaller),
        cmocka_unit_test(a_pool_outgrows_its_first_reservation),
    };
    return cmocka_run_group_tests(cache, NULL, NULL);
}
