/* The simulated device itself: the other tests are only as strict as it is. */
#include "support/rig.h"

#define SIZE (16 * MIB)

static tally_status launch(const rig *r, tally_stream stream, int32_t access, const void *start) {
    return tally_sim_launch(r->device, stream, access, start, KIB);
}

static void expect_misuse(rig *r, tally_status status, int64_t misuses_so_far) {
    assert_int_not_equal(status, TALLY_OK);
    const tally_sim_report report = rig_report(r);
    assert_is(report.misuses, misuses_so_far);
    assert_string_not_equal(report.first_misuse, "");
    r->misuse_expected = true;
}

static void touching_unmapped_memory_is_a_misuse(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    char *block = must_alloc(r.pool, SIZE);
    assert_ok(launch(&r, NULL, TALLY_SIM_READ, block + SIZE - KIB));
    expect_misuse(&r, launch(&r, NULL, TALLY_SIM_READ, block + SIZE - 1), 1);
    assert_ok(tally_free(r.pool, block));
    assert_ok(tally_trim(r.pool));
    expect_misuse(&r, launch(&r, NULL, TALLY_SIM_WRITE, block), 2);
    rig_close(&r);
}

static void two_streams_race_where_either_writes(void **state) {
    rig r = rig_open(backend_of(state), "lag:1000", NULL);
    char *read = must_alloc_on(r.pool, 2 * KIB, S1), *written = read + KIB;
    assert_ok(tally_declare_use(r.pool, read, S2));
    assert_ok(launch(&r, S1, TALLY_SIM_READ, read));
    assert_ok(launch(&r, S1, TALLY_SIM_WRITE, written));

    assert_ok(launch(&r, S2, TALLY_SIM_READ, read));
    expect_misuse(&r, launch(&r, S2, TALLY_SIM_WRITE, read), 1);
    expect_misuse(&r, launch(&r, S2, TALLY_SIM_READ, written), 2);
    expect_misuse(&r, launch(&r, S2, TALLY_SIM_WRITE, written), 3);
    assert_ok(tally_free(r.pool, read));
    rig_close(&r);
}

static void ordering_or_finishing_a_stream_ends_the_race(void **state) {
    rig r = rig_open(backend_of(state), "lag:1000", NULL);
    void *block = must_alloc_on(r.pool, KIB, S1);
    rig_write(&r, S1, block, KIB);
    assert_ok(tally_sim_order(r.device, S2, S1));
    assert_ok(tally_sim_order(r.device, S3, S2));
    rig_write(&r, S3, block, KIB);
    assert_ok(tally_sim_finish(r.device, S3));
    rig_write(&r, S1, block, KIB);
    assert_is(rig_report(&r).host_waits, 0);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void work_finishes_after_the_lag(void **state) {
    rig r = rig_open(backend_of(state), "lag:10", NULL);
    void *block = must_alloc_on(r.pool, KIB, S1);
    rig_write(&r, S2, block, KIB);
    for (int i = 0; i < 5; i++)
        rig_write(&r, S3, NULL, 0);
    expect_misuse(&r, launch(&r, S1, TALLY_SIM_WRITE, block), 1);
    for (int i = 0; i < 5; i++)
        rig_write(&r, S3, NULL, 0);
    rig_write(&r, S1, block, KIB);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void releasing_memory_under_undeclared_work_is_a_misuse(void **state) {
    rig r = rig_open(backend_of(state), "lag:1000", NULL);
    void *block = must_alloc_on(r.pool, SIZE, S1);
    rig_write(&r, S2, block, KIB);
    assert_ok(tally_free(r.pool, block));
    assert_status(TALLY_ERROR_DRIVER, tally_trim(r.pool));
    assert_at_least(rig_report(&r).misuses, 1);
    assert_at_least(rig_report(&r).used_bytes, PAGE);

    r.misuse_expected = true;
    assert_ok(tally_sim_finish(r.device, S2));
    rig_close(&r);
}

static void the_nth_call_fails_and_no_other(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM_PLAIN, NULL, NULL);
    assert_ok(tally_sim_fail(r.device, 3, 2, TALLY_ERROR_DRIVER));
    const tally_status expected[] = {TALLY_OK, TALLY_OK, TALLY_ERROR_DRIVER, TALLY_ERROR_DRIVER,
                                     TALLY_OK};
    void *blocks[COUNT_OF(expected)] = {0};
    for (size_t i = 0; i < COUNT_OF(expected); i++)
        assert_status(expected[i], tally_alloc(r.pool, SIZE, 0, NULL, &blocks[i]));
    assert_is(rig_report(&r).allocate_calls, 5);
    assert_is(rig_report(&r).injected_failures, 2);
    free_all(r.pool, blocks, COUNT_OF(blocks));
    rig_close(&r);
}

static void each_kind_of_call_is_counted(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, SIZE);
    assert_ok(tally_trim(r.pool));
    const tally_sim_report calls = rig_report(&r);
    assert_is(calls.driver_calls, calls.allocate_calls + calls.free_calls + calls.reserve_calls +
                                      calls.unreserve_calls + calls.create_calls +
                                      calls.release_calls + calls.map_calls + calls.unmap_calls +
                                      calls.set_access_calls);
    assert_is(calls.allocate_calls, r.backend == RIG_SIM_PLAIN);
    assert_is(calls.create_calls > 0, r.backend == RIG_SIM);
    assert_is(calls.free_calls, calls.allocate_calls);
    assert_is(calls.release_calls, calls.create_calls);
    assert_is(calls.unmap_calls, calls.map_calls);
    rig_close(&r);
}

static void bad_options_and_other_devices_are_refused(void **state) {
    (void)state;
    tally_device device;
    assert_status(TALLY_ERROR_BAD_OPTION, tally_sim_open("capacity:plenty", &device));
    assert_contains(tally_last_error(), "plenty");
    assert_status(TALLY_ERROR_BAD_OPTION, tally_sim_open("speed:11", &device));
    assert_contains(tally_last_error(), "speed");
    assert_int_not_equal(tally_sim_finish(TALLY_CPU, NULL), TALLY_OK);
}

int main(void) {
    const struct CMUnitTest sim[] = {
        ON_BOTH_SIMS(touching_unmapped_memory_is_a_misuse),
        ON_BOTH_SIMS(two_streams_race_where_either_writes),
        ON_BOTH_SIMS(ordering_or_finishing_a_stream_ends_the_race),
        ON_BOTH_SIMS(work_finishes_after_the_lag),
        ON_BOTH_SIMS(releasing_memory_under_undeclared_work_is_a_misuse),
        cmocka_unit_test(the_nth_call_fails_and_no_other),
        ON_BOTH_SIMS(each_kind_of_call_is_counted),
        cmocka_unit_test(bad_options_and_other_devices_are_refused),
    };
    return cmocka_run_group_tests(sim, NULL, NULL);
}
