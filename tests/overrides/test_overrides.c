/* Which allocator is the default, and where its blocks go back to. */
#include "vendor.h"

static tally_device open_sim(void) {
    tally_device device = 0;
    assert_ok(tally_sim_open(NULL, &device));
    return device;
}

static void setting_returns_the_previous_override_and_null_restores_the_built_in(void **state) {
    (void)state;
    tally_allocator *built_in = default_of(TALLY_CPU);
    tally_allocator *first = counting_over(built_in), *second = counting_over(built_in);
    assert_null(override_with(TALLY_CPU, first));
    assert_ptr_equal(default_of(TALLY_CPU), first);
    assert_ptr_equal(override_with(TALLY_CPU, first), first);
    assert_ptr_equal(override_with(TALLY_CPU, second), first);
    assert_ptr_equal(override_with(TALLY_CPU, NULL), second);
    assert_null(override_with(TALLY_CPU, NULL));
    assert_ptr_equal(default_of(TALLY_CPU), built_in);
    assert_ok(tally_allocator_destroy(first));
    assert_ok(tally_allocator_destroy(second));
}

static void a_device_override_beats_its_kind_which_reaches_later_devices_too(void **state) {
    (void)state;
    vendor memory = {0};
    tally_allocator *for_kind = vendor_open(&memory), *for_device = vendor_open(&memory);
    tally_allocator *cpu = default_of(TALLY_CPU), *previous = cpu;
    const tally_device early = open_sim();
    tally_allocator *built_in = default_of(early);
    override_with(early, for_device);
    assert_ok(tally_set_kind_override(TALLY_KIND_SIM, for_kind, &previous));
    assert_null(previous);
    const tally_device late = open_sim();
    assert_ptr_equal(default_of(early), for_device);
    assert_ptr_equal(default_of(late), for_kind);
    assert_ptr_equal(default_of(TALLY_CPU), cpu);

    override_with(early, NULL);
    assert_ptr_equal(default_of(early), for_kind);
    assert_ok(tally_device_close(late));
    assert_status(TALLY_ERROR_UNKNOWN_DEVICE, tally_default_allocator(late, &previous));
    assert_fails(TALLY_ERROR_IN_USE, "is an override", tally_allocator_destroy(for_kind));
    assert_ok(tally_set_kind_override(TALLY_KIND_SIM, NULL, &previous));
    assert_ptr_equal(previous, for_kind);
    assert_ptr_equal(default_of(early), built_in);
    assert_ok(tally_device_close(early));
    assert_ok(tally_allocator_destroy(for_kind));
    assert_ok(tally_allocator_destroy(for_device));
}

static void a_kind_or_index_out_of_range_is_an_error_from_every_call(void **state) {
    (void)state;
    tally_allocator *wrapper = counting_over(default_of(TALLY_CPU)), *result = NULL;
    const int32_t wild[] = {-1, 64, 1000, INT32_MAX, INT32_MIN};
    for (size_t i = 0; i < COUNT_OF(wild); i++) {
        assert_fails(TALLY_ERROR_UNKNOWN_DEVICE, "out of range",
                     tally_set_kind_override(wild[i], wrapper, &result));
        const tally_device devices[] = {TALLY_DEVICE(wild[i], 0),
                                        TALLY_DEVICE(TALLY_KIND_SIM, wild[i])};
        for (size_t j = 0; j < COUNT_OF(devices); j++) {
            assert_fails(TALLY_ERROR_UNKNOWN_DEVICE, "out of range",
                         tally_set_device_override(devices[j], wrapper, &result));
            assert_fails(TALLY_ERROR_UNKNOWN_DEVICE, "out of range",
                         tally_default_allocator(devices[j], &result));
        }
    }
    assert_fails(TALLY_ERROR_UNKNOWN_DEVICE, "not open",
                 tally_set_device_override(TALLY_DEVICE(TALLY_KIND_SIM, 63), wrapper, NULL));
    assert_ok(tally_allocator_destroy(wrapper));
}

static void one_devices_memory_cannot_serve_its_sibling(void **state) {
    (void)state;
    const tally_device own = open_sim(), sibling = open_sim();
    tally_allocator *wrapper = counting_over(default_of(own));
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "memory of sim:0, so it cannot serve sim:1",
                 tally_set_device_override(sibling, wrapper, NULL));
    tally_allocator *bounded = limit_over(default_of(own), MIB), *counted = counting_over(bounded);
    tally_allocator *refused[] = {default_of(own), bounded, counted};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "the whole kind",
                     tally_set_kind_override(TALLY_KIND_SIM, refused[i], NULL));
    assert_ok(tally_allocator_destroy(counted));
    assert_ok(tally_allocator_destroy(bounded));
    assert_ok(tally_allocator_destroy(wrapper));
    assert_ok(tally_device_close(own));
    assert_ok(tally_device_close(sibling));
}

static void a_counting_wrapper_covers_its_kind_and_each_device_keeps_its_pool(void **state) {
    (void)state;
    tally_device devices[3] = {open_sim(), open_sim()};
    tally_allocator *sibling_pool = default_of(devices[0]);
    tally_allocator *counter = counting_over(default_of(devices[1]));
    assert_ok(tally_set_kind_override(TALLY_KIND_SIM, counter, NULL));
    devices[2] = open_sim();
    void *blocks[3];
    for (int i = 0; i < 3; i++) {
        blocks[i] = from_front_door(devices[i], MIB << i);
        assert_is(stats_of(default_of(devices[i])).requested.all.current, MIB << i);
    }
    assert_is(stats_of(sibling_pool).requested.all.current, MIB);
    tally_allocator *part = default_of(devices[2]);
    assert_counts(counter, 3, 0, 7 * MIB);
    assert_counts(part, 3, 0, 7 * MIB);
    assert_ok(tally_verify(counter));
    assert_ok(tally_verify(part));
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "destroy that wrapper",
                 tally_allocator_destroy(part));

    assert_ok(tally_set_kind_override(TALLY_KIND_SIM, NULL, NULL));
    assert_ptr_equal(default_of(devices[0]), sibling_pool);
    assert_ok(tally_default_free(blocks[0]));
    assert_ok(tally_default_free(blocks[1]));
    assert_fails(TALLY_ERROR_IN_USE, "1 live block", tally_allocator_destroy(counter));
    assert_ok(tally_default_free(blocks[2]));
    assert_counts(counter, 3, 3, 0);
    assert_is(counts_of(counter).peak_requested_bytes, 7 * MIB);

    tally_allocator *over_a_part = limit_over(part, MIB);
    assert_fails(TALLY_ERROR_IN_USE, "wrapper over it", tally_allocator_destroy(counter));
    assert_ok(tally_allocator_destroy(over_a_part));
    assert_fails(TALLY_ERROR_IN_USE, "wrapper over it", tally_device_close(devices[0]));
    assert_ok(tally_allocator_destroy(counter));
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "destroyed", tally_alloc(part, 1, 0, NULL, blocks));
    for (int i = 0; i < 3; i++)
        assert_ok(tally_device_close(devices[i]));
}

static void host_and_device_memory_cannot_serve_each_other(void **state) {
    (void)state;
    const tally_device card = open_sim();
    tally_allocator *host = default_of(TALLY_CPU);
    const tally_status refused = TALLY_ERROR_INVALID_ARGUMENT;
    assert_fails(refused, "memory of cpu, so it cannot serve sim:0",
                 tally_set_device_override(card, host, NULL));
    assert_fails(refused, "memory of cpu", tally_set_kind_override(TALLY_KIND_SIM, host, NULL));
    assert_fails(refused, "memory of sim:0, so it cannot serve cpu",
                 tally_set_device_override(TALLY_CPU, default_of(card), NULL));
    assert_fails(refused, "memory of sim:0",
                 tally_set_kind_override(TALLY_KIND_CPU, default_of(card), NULL));

    tally_device pinned = 0;
    assert_ok(tally_sim_open("identity:cpu", &pinned));
    override_with(TALLY_CPU, default_of(pinned));
    override_with(TALLY_CPU, NULL);
    assert_fails(refused, "memory of cpu", tally_set_device_override(pinned, host, NULL));
    assert_ok(tally_device_close(pinned));
    assert_ok(tally_device_close(card));
}

static void each_block_goes_back_to_its_maker_whatever_the_default_is_by_then(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    vendor memory = {0};
    tally_allocator *built_in = default_of(r.device);
    tally_allocator *inner = counting_over(built_in), *outer = limit_over(inner, GIB);
    tally_allocator *makers[] = {NULL, outer, inner, r.pool, vendor_open(&memory)};
    for (size_t last = 0; last < COUNT_OF(makers); last++) {
        void *blocks[COUNT_OF(makers)];
        for (size_t i = 0; i < COUNT_OF(makers); i++) {
            override_with(r.device, makers[i]);
            blocks[i] = from_front_door(r.device, 1 << i);
        }
        assert_is(stats_of(built_in).requested.all.current, 1 + 2 + 4);
        assert_is(stats_of(r.pool).requested.all.current, 8);
        assert_is(memory.live_bytes, 16);
        override_with(r.device, makers[last]);
        for (size_t i = 0; i < COUNT_OF(makers); i++)
            assert_ok(tally_default_free(blocks[i]));
        const int64_t rounds = (int64_t)last + 1;
        assert_counts(outer, rounds, rounds, 0);
        assert_counts(inner, 2 * rounds, 2 * rounds, 0);
        assert_status(TALLY_ERROR_DOUBLE_FREE, tally_default_free(blocks[1]));
        assert_status(TALLY_ERROR_DOUBLE_FREE, tally_default_free(blocks[3]));
        assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_default_free(blocks[4]));
    }
    override_with(r.device, NULL);
    assert_ok(tally_allocator_destroy(outer));
    assert_ok(tally_allocator_destroy(inner));
    assert_ok(tally_allocator_destroy(makers[4]));
    assert_ok(tally_trim(default_of(r.device)));
    rig_close(&r);
}

static void the_outermost_is_found_after_the_table_has_grown(void **state) {
    (void)state;
    tally_allocator *inner = counting_over(default_of(TALLY_CPU)), *outer = counting_over(inner);
    static void *blocks[5000];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(outer, 8);
    assert_ok(tally_verify(outer));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        assert_ok(tally_default_free(blocks[i]));
    assert_counts(outer, 5000, 5000, 0);
    assert_ok(tally_allocator_destroy(outer));
    assert_ok(tally_allocator_destroy(inner));
}

static void an_allocator_that_something_depends_on_is_not_destroyed(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    vendor memory = {0};
    tally_allocator *subjects[] = {counting_over(default_of(r.device)), vendor_open(&memory), NULL};
    assert_ok(tally_pool_create(r.device, NULL, &subjects[2]));
    for (size_t i = 0; i < COUNT_OF(subjects); i++) {
        override_with(r.device, subjects[i]);
        assert_fails(TALLY_ERROR_IN_USE, "is an override", tally_allocator_destroy(subjects[i]));
        void *block = from_front_door(r.device, 100);
        override_with(r.device, NULL);
        assert_fails(TALLY_ERROR_IN_USE, "1 live block", tally_allocator_destroy(subjects[i]));
        assert_ok(tally_default_free(block));
        tally_allocator *wrapper = counting_over(subjects[i]);
        assert_fails(TALLY_ERROR_IN_USE, "wrapper over it", tally_allocator_destroy(subjects[i]));
        assert_ok(tally_allocator_destroy(wrapper));
        assert_is(memory.closes, i > 1);
        assert_ok(tally_allocator_destroy(subjects[i]));
    }
    assert_ok(tally_trim(default_of(r.device)));
    rig_close(&r);
}

static void a_device_that_something_depends_on_is_not_closed(void **state) {
    (void)state;
    const tally_device device = open_sim();
    tally_allocator *wrapper = counting_over(default_of(device));
    override_with(device, wrapper);
    assert_fails(TALLY_ERROR_IN_USE, "remove its override", tally_device_close(device));
    override_with(device, NULL);
    assert_fails(TALLY_ERROR_IN_USE, "wrapper over it", tally_device_close(device));
    assert_ok(tally_allocator_destroy(wrapper));
    assert_ok(tally_device_close(device));
}

static void a_default_loaded_before_it_was_destroyed_refuses_work(void **state) {
    (void)state;
    vendor memory = {0};
    override_with(TALLY_CPU, vendor_open(&memory));
    tally_allocator *stale = default_of(TALLY_CPU), *wrapper = NULL;
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
    void *block = NULL;
    tally_stats stats = TALLY_INIT(tally_stats);
    const tally_status refused = TALLY_ERROR_INVALID_ARGUMENT;
    assert_fails(refused, "destroyed", tally_alloc(stale, 1, 0, NULL, &block));
    assert_fails(refused, "destroyed", tally_get_stats(stale, &stats));
    assert_fails(refused, "destroyed", tally_trim(stale));
    assert_fails(refused, "destroyed", tally_counting_create(stale, &wrapper));
    assert_fails(refused, "destroyed", tally_set_device_override(TALLY_CPU, stale, NULL));
    assert_fails(refused, "destroyed", tally_allocator_destroy(stale));
    assert_is(memory.closes, 1);
}

int main(void) {
    const struct CMUnitTest overrides[] = {
        cmocka_unit_test(setting_returns_the_previous_override_and_null_restores_the_built_in),
        cmocka_unit_test(a_device_override_beats_its_kind_which_reaches_later_devices_too),
        cmocka_unit_test(a_kind_or_index_out_of_range_is_an_error_from_every_call),
        cmocka_unit_test(one_devices_memory_cannot_serve_its_sibling),
        cmocka_unit_test(a_counting_wrapper_covers_its_kind_and_each_device_keeps_its_pool),
        cmocka_unit_test(host_and_device_memory_cannot_serve_each_other),
        ON_ALL_BACKENDS(each_block_goes_back_to_its_maker_whatever_the_default_is_by_then),
        cmocka_unit_test(the_outermost_is_found_after_the_table_has_grown),
        ON_ALL_BACKENDS(an_allocator_that_something_depends_on_is_not_destroyed),
        cmocka_unit_test(a_device_that_something_depends_on_is_not_closed),
        cmocka_unit_test(a_default_loaded_before_it_was_destroyed_refuses_work),
    };
    return cmocka_run_group_tests(overrides, NULL, NULL);
}
