/* Finding and closing devices, and the front door to their default allocators. */
#include "support/rig.h"

static tally_device open_sim(void) {
    tally_device device;
    assert_ok(tally_sim_open(NULL, &device));
    return device;
}

static tally_allocator *default_of(tally_device device) {
    tally_allocator *allocator = NULL;
    assert_ok(tally_default_allocator(device, &allocator));
    return allocator;
}

static void devices_are_found_by_name(void **state) {
    (void)state;
    const tally_device first = open_sim(), second = open_sim();
    const struct {
        const char *name;
        tally_device device;
    } names[] = {{"cpu", TALLY_CPU}, {"cpu:0", TALLY_CPU}, {"sim", first}, {"sim:1", second}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        tally_device found;
        assert_ok(tally_device_find(names[i].name, &found));
        assert_int_equal(found, names[i].device);
    }
    assert_int_equal(second, TALLY_DEVICE(TALLY_KIND_SIM, 1));
    assert_ok(tally_device_close(first));
    assert_ok(tally_device_close(second));
}

static void an_unknown_name_is_quoted_in_the_error(void **state) {
    (void)state;
    const char *names[] = {
        "abacus", "cpu:1", "sim:7", "cpu:", "cpu:-1", "cpu:0x", "cpu:4294967296"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        tally_device device;
        assert_status(TALLY_ERROR_UNKNOWN_DEVICE, tally_device_find(names[i], &device));
        assert_contains(tally_last_error(), names[i]);
    }
}

static void an_unknown_or_closed_device_is_refused(void **state) {
    (void)state;
    const tally_device closed = open_sim();
    assert_ok(tally_device_close(closed));
    const tally_device unknown[] = {closed, TALLY_DEVICE(TALLY_KIND_CPU, 1), TALLY_DEVICE(99, 0),
                                    TALLY_DEVICE(TALLY_KIND_SIM, UINT32_MAX), UINT64_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        const tally_status refused = TALLY_ERROR_UNKNOWN_DEVICE;
        tally_allocator *allocator;
        void *block;
        assert_status(refused, tally_default_allocator(unknown[i], &allocator));
        assert_status(refused, tally_pool_create(unknown[i], NULL, &allocator));
        assert_status(refused, tally_default_alloc(unknown[i], 100, 0, NULL, &block));
        assert_status(refused, tally_device_close(unknown[i]));
    }
}

static void the_front_door_frees_by_pointer_alone(void **state) {
    (void)state;
    const tally_device devices[] = {TALLY_CPU, open_sim(), open_sim()};
    void *blocks[COUNT_OF(devices)];
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        assert_ok(tally_default_alloc(devices[i], 1000 + i, 0, NULL, &blocks[i]));
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        tally_allocator *allocator = default_of(devices[i]);
        assert_is(stats_of(allocator).requested.all.current, 1000 + (int64_t)i);
        assert_ok(tally_default_free(blocks[i]));
        assert_is(stats_of(allocator).requested.all.current, 0);
        assert_status(TALLY_ERROR_DOUBLE_FREE, tally_default_free(blocks[i]));
    }
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_default_free(blocks));
    assert_ok(tally_device_close(devices[1]));
    assert_ok(tally_device_close(devices[2]));
}

static void a_device_in_use_is_not_closed(void **state) {
    (void)state;
    const tally_device device = open_sim();
    void *block = must_alloc(default_of(device), 100);
    assert_status(TALLY_ERROR_IN_USE, tally_device_close(device));
    assert_ok(tally_default_free(block));

    tally_allocator *pool;
    assert_ok(tally_pool_create(device, NULL, &pool));
    assert_status(TALLY_ERROR_IN_USE, tally_device_close(device));
    warm_cache(default_of(device), 100);
    assert_ok(tally_allocator_destroy(pool));
    assert_ok(tally_device_close(device));
}

static void the_default_allocator_cannot_be_destroyed(void **state) {
    (void)state;
    tally_allocator *allocator = default_of(TALLY_CPU);
    assert_int_not_equal(tally_allocator_destroy(allocator), TALLY_OK);
    assert_ptr_equal(default_of(TALLY_CPU), allocator);
    warm_cache(allocator, 100);
}

static void the_library_reports_the_version_of_its_header(void **state) {
    (void)state;
    assert_string_equal(tally_version(), TALLY_VERSION);
}

int main(void) {
    const struct CMUnitTest devices[] = {
        cmocka_unit_test(devices_are_found_by_name),
        cmocka_unit_test(an_unknown_name_is_quoted_in_the_error),
        cmocka_unit_test(an_unknown_or_closed_device_is_refused),
        cmocka_unit_test(the_front_door_frees_by_pointer_alone),
        cmocka_unit_test(a_device_in_use_is_not_closed),
        cmocka_unit_test(the_default_allocator_cannot_be_destroyed),
        cmocka_unit_test(the_library_reports_the_version_of_its_header),
    };
    return cmocka_run_group_tests(devices, NULL, NULL);
}
