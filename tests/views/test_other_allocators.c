/* Views, scopes and tags through wrappers, and on allocators that the caller implements. */
#include "support/rig.h"

#include <stdlib.h>
#include <tallyheap/allocator.h>
#include <tallyheap/scopes.h>
#include <tallyheap/views.h>

static void wrappers_show_the_pool_beneath_and_their_lowest_limit(void **state) {
    rig r = rig_open(backend_of(state), "capacity:1GiB", NULL);
    tally_allocator *limited = NULL;
    tally_allocator *counted = NULL;
    tally_scope *scope = NULL;
    assert_ok(tally_limit_create(r.pool, 64 * MIB, &limited));
    assert_ok(tally_counting_create(limited, &counted));
    assert_ok(tally_scope_open(counted, &scope));
    void *block = must_alloc(counted, 4000);
    assert_ok(tally_set_block_tag(counted, block, "a"));

    tally_xla_stats xla;
    tally_torch_stats torch = TALLY_INIT(tally_torch_stats);
    tally_scope_stats measured = TALLY_INIT(tally_scope_stats);
    tally_tag_stats tags[2] = {TALLY_INIT(tally_tag_stats)};
    uint64_t count = 0;
    assert_ok(tally_get_xla_stats(counted, &xla));
    assert_ok(tally_get_torch_stats(counted, &torch));
    assert_ok(tally_scope_close(scope, &measured));
    assert_ok(tally_get_tag_stats(r.pool, tags, 2, &count));
    assert_is(xla.bytes_limit, 64 * MIB);
    assert_is(xla.largest_alloc_size, 4096);
    assert_is(torch.active_bytes.all.current, 4096);
    assert_is(measured.allocated.peak, 4096);
    assert_is(tags[1].allocated_bytes, 4096);

    assert_ok(tally_free(counted, block));
    assert_ok(tally_allocator_destroy(counted));
    assert_ok(tally_allocator_destroy(limited));
    rig_close(&r);
}

static tally_status own_alloc(void *context, uint64_t size, uint64_t alignment, tally_stream stream,
                              void **pointer) {
    (void)context, (void)alignment, (void)stream;
    *pointer = malloc(size);
    return *pointer != NULL ? TALLY_OK : TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status own_free(void *context, void *pointer, uint64_t size, tally_stream stream) {
    (void)context, (void)size, (void)stream;
    free(pointer);
    return TALLY_OK;
}

static tally_status knows_only_committed(void *context, tally_stats *stats) {
    (void)context;
    stats->committed.all.current = 8 * MIB;
    return TALLY_OK;
}

static tally_allocator *own_allocator(bool is_foreign) {
    const tally_allocator_callbacks callbacks = {.struct_size = sizeof callbacks,
                                                 .alloc = own_alloc,
                                                 .free = own_free,
                                                 .get_stats =
                                                     is_foreign ? knows_only_committed : NULL};
    tally_allocator *allocator = NULL;
    assert_ok(tally_allocator_create(&callbacks, &allocator));
    return allocator;
}

static void an_allocator_of_ones_own_has_views_and_scopes_but_no_tags(void **state) {
    (void)state;
    tally_allocator *own = own_allocator(false);
    tally_scope *scope = NULL;
    assert_ok(tally_scope_open(own, &scope));
    warm_cache(own, 1000);
    tally_xla_stats xla;
    assert_ok(tally_get_xla_stats(own, &xla));
    assert_is(xla.num_allocs, 1);
    assert_is(xla.peak_bytes_in_use, 1000);
    assert_is(xla.bytes_limit, TALLY_UNSET);
    assert_is(xla.largest_free_block_bytes, TALLY_UNSET);
    assert_ok(tally_clear_xla_stats(own));
    assert_ok(tally_get_xla_stats(own, &xla));
    assert_is(xla.num_allocs + xla.peak_bytes_in_use, 0);
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_set_thread_tag(own, "a", NULL));

    assert_ok(tally_allocator_destroy(own));
    tally_scope_stats measured = TALLY_INIT(tally_scope_stats);
    assert_ok(tally_scope_close(scope, &measured));
    assert_is(measured.allocated.peak, 1000);
    assert_is(measured.num_allocs, 1);
}

static void what_a_foreign_allocator_does_not_tell_is_unset(void **state) {
    (void)state;
    tally_allocator *foreign = own_allocator(true);
    tally_scope *scope = NULL;
    assert_ok(tally_scope_open(foreign, &scope));
    warm_cache(foreign, 1000);

    tally_xla_stats xla;
    tally_torch_stats torch = TALLY_INIT(tally_torch_stats);
    tally_torch_fl_stats torch_fl = TALLY_INIT(tally_torch_fl_stats);
    tally_scope_stats measured = TALLY_INIT(tally_scope_stats);
    uint64_t pjrt[26] = {201};
    assert_ok(tally_get_xla_stats(foreign, &xla));
    assert_ok(tally_get_torch_stats(foreign, &torch));
    assert_ok(tally_get_torch_fl_stats(foreign, &torch_fl));
    assert_ok(tally_scope_close(scope, &measured));
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_get_pjrt_stats(foreign, pjrt));
    assert_is(xla.pool_bytes, 8 * MIB);
    assert_is(xla.bytes_in_use, TALLY_UNSET);
    assert_is(torch.allocation.all.removed, 1);
    assert_is(torch.inactive_split.all.current, TALLY_UNSET);
    assert_is(torch_fl.reserved_bytes, 8 * MIB);
    assert_is(torch_fl.peak_reserved_bytes, TALLY_UNSET);
    assert_is(measured.requested.peak, 1000);
    assert_is(measured.committed.peak, TALLY_UNSET);
    assert_ok(tally_allocator_destroy(foreign));
}

/* The figures that Torch-FL's caching_get_stats reads from PyTorch's DeviceStats. */
static tally_status knows_all_nine(void *context, tally_stats *stats) {
    (void)context;
    stats->allocated.all.current = 1;
    stats->allocated.all.peak = 2;
    stats->committed.all.current = 3;
    stats->committed.all.peak = 4;
    stats->num_allocs = 5;
    stats->num_frees = 6;
    stats->num_driver_allocs = 7;
    stats->num_driver_frees = 8;
    stats->num_retries = 9;
    return TALLY_OK;
}

static void a_vendors_nine_figures_reach_torch_fl_through_any_wrapper(void **state) {
    (void)state;
    const tally_allocator_callbacks table = {sizeof table, .alloc = own_alloc, .free = own_free,
                                             .get_stats = knows_all_nine};
    tally_allocator *layers[3] = {NULL};
    assert_ok(tally_allocator_create(&table, &layers[0]));
    assert_ok(tally_counting_create(layers[0], &layers[1]));
    assert_ok(tally_limit_create(layers[1], MIB, &layers[2]));
    const tally_torch_fl_stats expected = {sizeof expected, 1, 2, 3, 4, 5, 6, 7, 8, 9};
    for (size_t i = COUNT_OF(layers); i-- > 0;) {
        tally_torch_fl_stats view = TALLY_INIT(tally_torch_fl_stats);
        warm_cache(layers[i], 1000);
        assert_ok(tally_get_torch_fl_stats(layers[i], &view));
        assert_memory_equal(&view, &expected, sizeof view);
        assert_ok(tally_allocator_destroy(layers[i]));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_vendors_nine_figures_reach_torch_fl_through_any_wrapper),
        ON_BOTH_SIMS(wrappers_show_the_pool_beneath_and_their_lowest_limit),
        cmocka_unit_test(an_allocator_of_ones_own_has_views_and_scopes_but_no_tags),
        cmocka_unit_test(what_a_foreign_allocator_does_not_tell_is_unset),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
