/* Allocators that the caller implements. */
#include "vendor.h"

#include <tallyheap/backend.h>
#include <tallyheap/totals.h>
#include <tallyheap/views.h>

/* A caching allocator with room for one block, at an address of the test's choice. */
typedef struct slot {
    void *address;
    int64_t committed, peak;
    int frees, resets;
    tally_stream freed_on, used_on;
} slot;

static tally_status slot_alloc(void *context, uint64_t size, uint64_t alignment,
                               tally_stream stream, void **pointer) {
    (void)alignment, (void)stream;
    slot *self = context;
    if (size > MIB)
        return tally_backend_error(719, "launch failure");
    self->committed = self->peak = MIB;
    *pointer = self->address;
    return TALLY_OK;
}

static tally_status slot_free(void *context, void *pointer, uint64_t size, tally_stream stream) {
    (void)size;
    slot *self = context;
    self->frees += pointer == self->address;
    self->freed_on = stream;
    return TALLY_OK;
}

static tally_status slot_declare_use(void *context, void *pointer, tally_stream stream) {
    (void)pointer;
    ((slot *)context)->used_on = stream;
    return TALLY_OK;
}

static tally_status slot_get_stats(void *context, tally_stats *stats) {
    stats->committed.all.current = ((slot *)context)->committed;
    stats->committed.all.peak = ((slot *)context)->peak;
    return TALLY_OK;
}

static tally_status slot_trim(void *context) {
    ((slot *)context)->committed = 0;
    return TALLY_OK;
}

static tally_status slot_reset_peaks(void *context) {
    ((slot *)context)->peak = ((slot *)context)->committed;
    return TALLY_OK;
}

static tally_status slot_reset_cumulative(void *context) {
    ((slot *)context)->resets++;
    return TALLY_OK;
}

static tally_allocator *slot_open(slot *self) {
    return allocator_from(
        (tally_allocator_callbacks){sizeof(tally_allocator_callbacks), "slot", self, NULL,
                                    slot_alloc, slot_free, NULL, slot_declare_use, slot_get_stats,
                                    slot_trim, slot_reset_peaks, slot_reset_cumulative, NULL});
}

static void foreign_mode_passes_each_call_on_and_leaves_unknown_figures_unset(void **state) {
    (void)state;
    slot cache = {.address = &cache};
    override_with(TALLY_CPU, slot_open(&cache));
    tally_allocator *heap = default_of(TALLY_CPU);
    void *block = must_alloc_on(heap, 100, S1);
    assert_ok(tally_declare_use(heap, block, S2));
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_declare_use(heap, &block, S3));
    assert_is(stats_of(heap).requested.all.current, 100);
    assert_is(stats_of(heap).allocated.all.current, TALLY_UNSET);
    assert_is(stats_of(heap).num_driver_allocs, TALLY_UNSET);
    assert_ok(tally_default_free(block));
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_free(heap, block));
    assert_true(cache.frees == 1 && cache.freed_on == S1 && cache.used_on == S2);

    tally_xla_stats view;
    assert_ok(tally_get_xla_stats(heap, &view));
    assert_true(view.pool_bytes == MIB && view.num_allocs == 1);
    assert_ok(tally_trim(heap));
    assert_is(committed_of(heap), 0);
    assert_is(stats_of(heap).committed.all.peak, MIB);
    assert_ok(tally_reset_peaks(heap));
    assert_is(stats_of(heap).committed.all.peak, 0);
    assert_is(stats_of(heap).requested.all.peak, 0);
    assert_ok(tally_reset_cumulative(heap));
    assert_true(cache.resets == 1 && stats_of(heap).num_allocs == 0);
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
}

static void with_only_alloc_and_free_the_library_keeps_the_books(void **state) {
    (void)state;
    vendor memory = {.capacity = 4 * MIB};
    tally_allocator *heap = vendor_open(&memory);
    warm_cache(heap, 2 * MIB);
    void *block = must_alloc(heap, 100);
    refusal_of(heap, 4 * MIB, 0);
    assert_contains(tally_last_error(), "allocator 'vendor'");
    const tally_stats stats = stats_of(heap);
    assert_is(stats.committed.small.current, 100);
    assert_is(stats.allocated.large.peak, 2 * MIB);
    assert_is(stats.cached.all.peak, 0);
    assert_true(stats.num_allocs == 2 && stats.num_frees == 1 && stats.num_ooms == 1);
    assert_ok(tally_trim(heap));
    assert_ok(tally_verify(heap));
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_declare_use(heap, block, S1));
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_configure(heap, "limit:1GiB"));
    assert_ok(tally_free(heap, block));
    assert_ok(tally_allocator_destroy(heap));
}

static void a_block_that_cannot_be_right_never_reaches_the_caller(void **state) {
    (void)state;
    slot cache = {0};
    tally_allocator *heap = slot_open(&cache);
    void *block = NULL;
    assert_fails(TALLY_ERROR_CORRUPT, "gave NULL", tally_alloc(heap, 1, 0, NULL, &block));
    assert_fails(TALLY_ERROR_DRIVER, "code 719, launch failure",
                 tally_alloc(heap, GIB, 0, NULL, &block));
    cache.address = (void *)4160;
    assert_fails(TALLY_ERROR_BAD_ALIGNMENT, "to 128 bytes",
                 tally_alloc(heap, 1, 128, NULL, &block));
    assert_is(cache.frees, 1);
    void *live = must_alloc(heap, 1);
    assert_fails(TALLY_ERROR_CORRUPT, "still live", tally_alloc(heap, 1, 0, NULL, &block));
    assert_null(block);
    assert_counts(heap, 1, 0, 1);
    assert_ok(tally_free(heap, live));
    assert_ok(tally_allocator_destroy(heap));
}

static void a_failed_free_leaves_the_block_live_at_every_layer(void **state) {
    (void)state;
    vendor memory = {.free_answer = TALLY_ERROR_UNKNOWN_POINTER};
    tally_allocator *heap = vendor_open(&memory), *counter = counting_over(heap);
    void *block = must_alloc(counter, 100);
    assert_fails(TALLY_ERROR_CORRUPT, "`free` of allocator 'vendor'", tally_default_free(block));
    assert_counts(counter, 1, 0, 100);
    memory.free_answer = TALLY_OK;
    assert_ok(tally_default_free(block));
    assert_is(memory.live_bytes, 0);
    assert_ok(tally_allocator_destroy(counter));
    assert_ok(tally_allocator_destroy(heap));
}

static tally_status alloc_doubled(void *inner, uint64_t size, uint64_t alignment,
                                  tally_stream stream, void **pointer) {
    return tally_alloc(inner, 2 * size, alignment, stream, pointer);
}

static tally_status free_by_pointer(void *inner, void *pointer, uint64_t size,
                                    tally_stream stream) {
    (void)inner, (void)size, (void)stream;
    return tally_default_free(pointer);
}

static void a_callers_wrapper_passes_on_what_it_has_no_callback_for(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:8MiB");
    tally_allocator *inner = counting_over(r.pool);
    tally_allocator *outer = allocator_from(
        (tally_allocator_callbacks){.struct_size = offsetof(tally_allocator_callbacks, close),
                                    .context = inner,
                                    .inner = inner,
                                    .alloc = alloc_doubled,
                                    .free = free_by_pointer,
                                    .trim = slot_trim /* beyond struct_size */});
    void *block = must_alloc(outer, 100);
    assert_ok(tally_declare_use(outer, block, S1));
    assert_is(stats_of(outer).requested.all.current, 200);
    assert_is(refusal_of(outer, GIB, TALLY_OOM_OVER_LIMIT).limit_bytes, 8 * MIB);
    assert_ok(tally_default_free(block));
    assert_counts(outer, 1, 1, 0);
    assert_counts(inner, 1, 1, 0);
    assert_ok(tally_trim(outer));
    assert_is(committed_of(r.pool), 0);
    assert_status(TALLY_ERROR_IN_USE, tally_allocator_destroy(inner));
    assert_ok(tally_allocator_destroy(outer));
    assert_ok(tally_allocator_destroy(inner));
    rig_close(&r);
}

static tally_status declare_held(vendor *memory, tally_status status) {
    require_ok(tally_declare_external(TALLY_CPU, "vendor", (uint64_t)memory->live_bytes));
    return status;
}

static tally_status alloc_declared(void *memory, uint64_t size, uint64_t alignment,
                                   tally_stream stream, void **pointer) {
    return declare_held(memory,
                        vendor_callbacks(memory).alloc(memory, size, alignment, stream, pointer));
}

static tally_status free_declared(void *memory, void *pointer, uint64_t size, tally_stream stream) {
    return declare_held(memory, vendor_callbacks(memory).free(memory, pointer, size, stream));
}

static void callbacks_can_put_their_memory_in_the_devices_totals(void **state) {
    (void)state;
    vendor memory = {0};
    tally_allocator_callbacks table = vendor_callbacks(&memory);
    table.alloc = alloc_declared;
    table.free = free_declared;
    override_with(TALLY_CPU, allocator_from(table));
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_ok(tally_default_free(from_front_door(TALLY_CPU, MIB)));
    void *block = from_front_door(TALLY_CPU, 100);
    assert_ok(tally_get_totals(TALLY_CPU, &totals));
    assert_is(totals.external_bytes, 100);
    assert_ok(tally_default_free(block));
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
}

static void an_incomplete_table_is_refused(void **state) {
    (void)state;
    vendor memory = {0};
    tally_allocator *heap = NULL;
    tally_allocator_callbacks table = vendor_callbacks(&memory);
    const tally_status bad = TALLY_ERROR_INVALID_ARGUMENT;
    assert_fails(bad, "`callbacks`", tally_allocator_create(NULL, &heap));
    assert_fails(bad, "`allocator`", tally_allocator_create(&table, NULL));
    table.free = NULL;
    assert_fails(bad, "callbacks->free", tally_allocator_create(&table, &heap));
    table.struct_size = 0;
    assert_fails(bad, "struct_size", tally_allocator_create(&table, &heap));
    assert_is(memory.closes, 0);
}

int main(void) {
    const struct CMUnitTest foreign[] = {
        cmocka_unit_test(foreign_mode_passes_each_call_on_and_leaves_unknown_figures_unset),
        cmocka_unit_test(with_only_alloc_and_free_the_library_keeps_the_books),
        cmocka_unit_test(a_block_that_cannot_be_right_never_reaches_the_caller),
        cmocka_unit_test(a_failed_free_leaves_the_block_live_at_every_layer),
        ON_ALL_BACKENDS(a_callers_wrapper_passes_on_what_it_has_no_callback_for),
        cmocka_unit_test(callbacks_can_put_their_memory_in_the_devices_totals),
        cmocka_unit_test(an_incomplete_table_is_refused),
    };
    return cmocka_run_group_tests(foreign, NULL, NULL);
}
