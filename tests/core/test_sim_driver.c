/* The rules of the simulated driver that a correct pool never breaks, through its backend table. */
#include "backend/sim/sim.h"
#include "support/rig.h"

typedef struct driver {
    tally_backend table;
    th_sim *sim;
    int64_t misuses;
} driver;

#define CALL(d, callback, ...) (d)->table.callback((d)->sim, __VA_ARGS__)

static int open_driver(void **state) {
    static driver d;
    d = (driver){0};
    assert_ok(th_sim_create("capacity:8MiB,lag:1000", 0, &d.table));
    d.sim = d.table.context;
    *state = &d;
    return 0;
}

static tally_sim_report report_of(const driver *d) {
    tally_sim_report report;
    th_sim_read_report(d->sim, &report);
    return report;
}

static int close_driver(void **state) {
    driver *d = *state;
    const tally_sim_report report = report_of(d);
    d->table.close(d->sim);
    assert_is(report.misuses, d->misuses);
    assert_is(report.used_bytes + report.reserved_bytes + report.live_events, 0);
    return 0;
}

#define assert_misuse(d, call)                                                                     \
    do {                                                                                           \
        assert_status(TALLY_ERROR_DRIVER, call);                                                   \
        assert_is(report_of(d).misuses, ++(d)->misuses);                                           \
    } while (0)

static tally_status write_page(const driver *d, uint64_t address) {
    return th_sim_launch(d->sim, S1, true, (th_span){address, PAGE});
}

static void a_free_must_match_its_allocation(void **state) {
    driver *d = *state;
    uint64_t address;
    assert_ok(CALL(d, allocate, 2 * PAGE, &address));
    assert_misuse(d, CALL(d, free, address, PAGE));
    assert_contains(report_of(d).first_misuse, "free");
    assert_misuse(d, CALL(d, free, address + PAGE, PAGE));
    assert_misuse(d, CALL(d, unreserve, address, 2 * PAGE));
    assert_ok(CALL(d, free, address, 2 * PAGE));
    assert_misuse(d, CALL(d, free, address, 2 * PAGE));
}

static void sizes_are_whole_pages_within_the_capacity(void **state) {
    driver *d = *state;
    uint64_t result;
    assert_misuse(d, CALL(d, allocate, 0, &result));
    assert_misuse(d, CALL(d, allocate, PAGE + 512, &result));
    assert_misuse(d, CALL(d, create, PAGE + 512, &result));
    assert_misuse(d, CALL(d, reserve, PAGE + 512, &result));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, CALL(d, allocate, 10 * MIB, &result));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, CALL(d, create, 10 * MIB, &result));
}

static void an_extent_is_mapped_whole_into_free_reserved_space(void **state) {
    driver *d = *state;
    uint64_t base, extent;
    assert_ok(CALL(d, reserve, 3 * PAGE, &base));
    assert_ok(CALL(d, create, 2 * PAGE, &extent));
    assert_misuse(d, CALL(d, map, base, PAGE, extent));
    assert_misuse(d, CALL(d, map, base + 512, 2 * PAGE, extent));
    assert_misuse(d, CALL(d, map, base + 2 * PAGE, 2 * PAGE, extent));
    assert_misuse(d, CALL(d, map, base, 2 * PAGE, extent + 1));
    assert_ok(CALL(d, map, base, 2 * PAGE, extent));
    assert_misuse(d, CALL(d, map, base + PAGE, 2 * PAGE, extent));

    assert_misuse(d, CALL(d, unreserve, base, 3 * PAGE));
    assert_misuse(d, CALL(d, release, extent, 2 * PAGE));
    assert_misuse(d, CALL(d, unmap, base, PAGE));
    assert_ok(CALL(d, unmap, base, 2 * PAGE));
    assert_misuse(d, CALL(d, release, extent, PAGE));
    assert_ok(CALL(d, release, extent, 2 * PAGE));
    assert_ok(CALL(d, unreserve, base, 3 * PAGE));
}

static void a_mapping_needs_access_and_outlives_its_work(void **state) {
    driver *d = *state;
    uint64_t base, extent;
    assert_ok(CALL(d, reserve, 2 * PAGE, &base));
    assert_ok(CALL(d, create, PAGE, &extent));
    assert_ok(CALL(d, map, base, PAGE, extent));
    assert_misuse(d, write_page(d, base));
    assert_misuse(d, CALL(d, set_access, base, 2 * PAGE));
    assert_ok(CALL(d, set_access, base, PAGE));
    assert_ok(write_page(d, base));

    assert_misuse(d, CALL(d, unmap, base, PAGE));
    assert_ok(th_sim_finish(d->sim, S1));
    assert_ok(CALL(d, unmap, base, PAGE));
    assert_ok(CALL(d, release, extent, PAGE));
    assert_ok(CALL(d, unreserve, base, 2 * PAGE));
}

static void two_addresses_of_one_extent_race_with_each_other(void **state) {
    driver *d = *state;
    uint64_t base, extent;
    assert_ok(CALL(d, reserve, 2 * PAGE, &base));
    assert_ok(CALL(d, create, PAGE, &extent));
    assert_ok(CALL(d, map, base, PAGE, extent));
    assert_ok(CALL(d, map, base + PAGE, PAGE, extent));
    assert_ok(CALL(d, set_access, base, 2 * PAGE));
    assert_is(report_of(d).used_bytes, PAGE);
    assert_ok(write_page(d, base));
    assert_misuse(d, th_sim_launch(d->sim, S2, true, (th_span){base + PAGE, PAGE}));

    assert_ok(th_sim_finish(d->sim, S1));
    assert_ok(CALL(d, unmap, base, PAGE));
    assert_ok(CALL(d, unmap, base + PAGE, PAGE));
    assert_ok(CALL(d, release, extent, PAGE));
    assert_ok(CALL(d, unreserve, base, 2 * PAGE));
}

static void only_a_wait_for_running_work_counts_as_a_host_wait(void **state) {
    driver *d = *state;
    void *event;
    int32_t done;
    assert_ok(CALL(d, event_create, &event));
    assert_ok(th_sim_launch(d->sim, S1, false, (th_span){0}));
    assert_ok(CALL(d, event_record, event, S1));
    assert_ok(CALL(d, stream_wait, S2, event));
    assert_ok(CALL(d, event_query, event, &done));
    assert_false(done);

    assert_ok(CALL(d, event_synchronize, event));
    assert_ok(CALL(d, event_synchronize, event));
    assert_ok(CALL(d, event_query, event, &done));
    assert_true(done);
    assert_is(report_of(d).host_waits, 1);
    assert_is(report_of(d).device_waits, 1);

    assert_ok(CALL(d, event_destroy, event));
    assert_misuse(d, CALL(d, event_query, event, &done));
}

#define ON_DRIVER(test) cmocka_unit_test_setup_teardown(test, open_driver, close_driver)

int main(void) {
    const struct CMUnitTest sim_driver[] = {
        ON_DRIVER(a_free_must_match_its_allocation),
        ON_DRIVER(sizes_are_whole_pages_within_the_capacity),
        ON_DRIVER(an_extent_is_mapped_whole_into_free_reserved_space),
        ON_DRIVER(a_mapping_needs_access_and_outlives_its_work),
        ON_DRIVER(two_addresses_of_one_extent_race_with_each_other),
        ON_DRIVER(only_a_wait_for_running_work_counts_as_a_host_wait),
    };
    return cmocka_run_group_tests(sim_driver, NULL, NULL);
}
