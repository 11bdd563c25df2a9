/* A kind's counting wrapper needs host memory for each device, when it is set or a device opens. */
#include "host_faults.h"
#include "support/rig.h"

#include <tallyheap/allocator.h>

static tally_allocator *default_of(tally_device device) {
    tally_allocator *allocator = NULL;
    assert_ok(tally_default_allocator(device, &allocator));
    return allocator;
}

static void begin_failing(uint64_t nth) {
    host_watch(true);
    host_fail(nth, 1);
}

static bool has_failed(tally_status status) {
    host_fail(0, 0);
    host_watch(false);
    assert_true(status == TALLY_OK || status == TALLY_ERROR_HOST_MEMORY);
    return status != TALLY_OK;
}

static void no_device_is_left_uncounted_for_want_of_host_memory(void **state) {
    (void)state;
    tally_device devices[4];
    tally_allocator *counter = NULL;
    for (size_t i = 0; i < 3; i++)
        assert_ok(tally_sim_open(NULL, &devices[i]));
    tally_allocator *pool = default_of(devices[1]);
    assert_ok(tally_counting_create(default_of(devices[0]), &counter));
    uint64_t nth = 1;
    for (; begin_failing(nth), has_failed(tally_set_kind_override(TALLY_KIND_SIM, counter, NULL));
         nth++)
        assert_ptr_equal(default_of(devices[1]), pool);
    assert_true(nth > 1);
    for (nth = 1; begin_failing(nth), has_failed(tally_sim_open(NULL, &devices[3])); nth++)
        assert_status(TALLY_ERROR_UNKNOWN_DEVICE, tally_default_allocator(devices[2] + 1, &pool));
    assert_true(nth > 1);

    tally_counts counts = TALLY_INIT(tally_counts);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        warm_cache(default_of(devices[i]), KIB);
    assert_ok(tally_get_counts(counter, &counts));
    assert_is(counts.num_allocs, 4);
    assert_ok(tally_set_kind_override(TALLY_KIND_SIM, NULL, NULL));
    assert_ok(tally_allocator_destroy(counter));
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        assert_ok(tally_device_close(devices[i]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_device_is_left_uncounted_for_want_of_host_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
