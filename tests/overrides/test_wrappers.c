/* The counting and limit wrappers. */
#include "vendor.h"

#include "device/device.h"

#include <tallyheap/streams.h>

static void counting_counts_only_calls_that_move_bytes(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:8MiB");
    tally_allocator *counter = counting_over(r.pool);
    void *blocks[] = {must_alloc(counter, 1000), must_alloc(counter, 24)};
    void *nothing = &nothing, *unseen = must_alloc(r.pool, 1);
    assert_ok(tally_alloc(counter, 0, 0, NULL, &nothing));
    assert_null(nothing);
    assert_ok(tally_free(counter, nothing));
    assert_is(expect_oom(counter, GIB, NULL, TALLY_OOM_OVER_LIMIT).limit_bytes, 8 * MIB);
    assert_fails(TALLY_ERROR_UNKNOWN_POINTER, "did not make it", tally_free(counter, unseen));
    assert_counts(counter, 2, 0, 1024);

    free_all(counter, blocks, COUNT_OF(blocks));
    assert_ok(tally_reset_peaks(counter));
    assert_ok(tally_reset_cumulative(counter));
    assert_counts(counter, 2, 2, 0);
    assert_is(counts_of(counter).peak_requested_bytes, 1024);
    assert_ok(tally_free(r.pool, unseen));
    assert_ok(tally_allocator_destroy(counter));
    rig_close(&r);
}

static void every_other_call_reaches_the_pool_through_a_stack(void **state) {
    rig r = rig_open(backend_of(state), "lag:100", NULL);
    tally_allocator *limit = limit_over(r.pool, GIB), *top = counting_over(limit);
    void *block = NULL;
    assert_ok(tally_alloc(top, 4 * MIB, MIB, S1, &block));
    assert_is((int64_t)((uintptr_t)block % MIB), 0);
    assert_ok(tally_declare_use(top, block, S2));
    rig_write(&r, S2, block, 4 * MIB);
    assert_ok(tally_free(top, block));
    assert_is(stats_of(r.pool).pending.all.current, 4 * MIB);
    assert_same_stats(stats_of(top), stats_of(r.pool));
    assert_ok(tally_trim(top));
    assert_ok(tally_reset_peaks(top));
    assert_ok(tally_reset_cumulative(top));
    assert_is(stats_of(r.pool).committed.all.peak, 0);
    assert_is(stats_of(r.pool).num_allocs, 0);
    assert_ok(tally_configure(top, "limit:2MiB"));
    expect_oom(r.pool, 4 * MIB, NULL, TALLY_OOM_OVER_LIMIT);
    assert_ok(tally_verify(top));
    assert_ok(tally_allocator_destroy(top));
    assert_ok(tally_allocator_destroy(limit));
    rig_close(&r);
}

static void a_free_after_an_event_goes_through_every_wrapper(void **state) {
    rig r = rig_open(backend_of(state), "lag:100", NULL);
    tally_allocator *inner = counting_over(r.pool), *outer = counting_over(inner);
    const tally_backend *driver = &th_device_slot(r.device)->driver.table;
    void *block = must_alloc_on(outer, MIB, S1), *event = NULL;
    rig_write(&r, S2, block, MIB);
    assert_ok(driver->event_create(driver->context, &event));
    assert_ok(driver->event_record(driver->context, event, S2));
    assert_ok(tally_free_after(outer, block, event));
    assert_ok(driver->event_destroy(driver->context, event));
    assert_counts(outer, 1, 1, 0);
    assert_counts(inner, 1, 1, 0);
    assert_ptr_equal(must_alloc_on(outer, MIB, S1), block);
    rig_write(&r, S1, block, MIB);
    assert_ok(tally_default_free(block));
    assert_ok(tally_allocator_destroy(outer));
    assert_ok(tally_allocator_destroy(inner));
    rig_close(&r);
}

static void the_limit_holds_to_the_byte_and_spares_the_inner_allocator(void **state) {
    (void)state;
    vendor memory = {0};
    tally_allocator *inner = vendor_open(&memory), *limit = limit_over(inner, 1000);
    void *blocks[] = {must_alloc(limit, 600), NULL};
    const tally_oom oom = refusal_of(limit, 401, TALLY_OOM_OVER_LIMIT);
    assert_contains(tally_last_error(), "the limit wrapper");
    assert_is(oom.limit_bytes, 1000);
    assert_is(oom.allocated_bytes, 600);
    assert_counts(inner, 1, 0, 600);

    memory.alloc_answer = TALLY_ERROR_DRIVER; /* a failure beneath uses none of the limit */
    assert_status(TALLY_ERROR_DRIVER, tally_alloc(limit, 400, 0, NULL, &blocks[1]));
    memory.alloc_answer = TALLY_OK;
    blocks[1] = must_alloc(limit, 400);
    free_all(limit, blocks, COUNT_OF(blocks));
    warm_cache(limit, 1000);
    assert_ok(tally_allocator_destroy(limit));
    assert_ok(tally_allocator_destroy(inner));
}

typedef struct hoard {
    void *blocks[3];
    int count, calls;
} hoard;

static int32_t free_one_and_claim_success(void *context, const tally_oom *oom) {
    hoard *held = context;
    held->calls += oom->request_bytes > 0;
    if (held->count > 0)
        assert_ok(tally_default_free(held->blocks[--held->count]));
    return 1;
}

static void the_pressure_callback_is_the_last_remedy_at_any_layer(void **state) {
    (void)state;
    for (int is_beneath = 0; is_beneath < 2; is_beneath++) {
        vendor memory = {.capacity = is_beneath ? 300 : 0};
        tally_allocator *inner = vendor_open(&memory);
        tally_allocator *limit = limit_over(inner, is_beneath ? GIB : 300);
        hoard held = {0};
        while (held.count < 3)
            held.blocks[held.count++] = must_alloc(limit, 100);
        assert_ok(tally_set_pressure_callback(limit, free_one_and_claim_success, &held));
        warm_cache(limit, 200);
        assert_is(held.calls, 2);
        refusal_of(limit, 301, is_beneath ? 0 : TALLY_OOM_OVER_LIMIT);
        assert_is(held.calls, 4); /* once for the last block, and once in vain */
        assert_ok(tally_allocator_destroy(limit));
        assert_ok(tally_allocator_destroy(inner));
    }
}

static void a_block_freed_behind_a_wrappers_back_does_not_wedge_it(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_allocator *counter = counting_over(r.pool);
    void *block = must_alloc(counter, 100);
    assert_ok(tally_free(r.pool, block));
    assert_ptr_equal(must_alloc(counter, 50), block);
    assert_counts(counter, 2, 1, 50);
    assert_ok(tally_free(r.pool, block));
    assert_status(TALLY_ERROR_DOUBLE_FREE, tally_free(counter, block));
    assert_ok(tally_allocator_destroy(counter));
    rig_close(&r);
}

static void bad_arguments_are_named(void **state) {
    (void)state;
    tally_allocator *built_in = default_of(TALLY_CPU), *wrapper = built_in;
    tally_counts counts = TALLY_INIT(tally_counts);
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "`inner`", tally_counting_create(NULL, &wrapper));
    assert_null(wrapper);
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "`wrapper`", tally_limit_create(built_in, 1, NULL));
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "`allocator`", tally_get_counts(NULL, &counts));
    assert_fails(TALLY_ERROR_UNSUPPORTED, "wrap it", tally_get_counts(built_in, &counts));
}

int main(void) {
    const struct CMUnitTest wrappers[] = {
        ON_ALL_BACKENDS(counting_counts_only_calls_that_move_bytes),
        ON_BOTH_SIMS(every_other_call_reaches_the_pool_through_a_stack),
        ON_BOTH_SIMS(a_free_after_an_event_goes_through_every_wrapper),
        cmocka_unit_test(the_limit_holds_to_the_byte_and_spares_the_inner_allocator),
        cmocka_unit_test(the_pressure_callback_is_the_last_remedy_at_any_layer),
        ON_ALL_BACKENDS(a_block_freed_behind_a_wrappers_back_does_not_wedge_it),
        cmocka_unit_test(bad_arguments_are_named),
    };
    return cmocka_run_group_tests(wrappers, NULL, NULL);
}
