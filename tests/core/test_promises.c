/* What the headers promise where callbacks, wrappers, captures and versions meet. */
#include "backend/sim/sim.h"
#include "support/rig.h"

#include <pthread.h>
#include <stdatomic.h>
#include <tallyheap/allocator.h>
#include <tallyheap/streams.h>
#include <unistd.h>

static tally_location location_of(tally_allocator *allocator, const void *block) {
    tally_location location = TALLY_INIT(tally_location);
    assert_ok(tally_locate(allocator, block, &location));
    return location;
}

typedef struct spiller {
    tally_allocator *allocator;
    tally_private_pool other_graph;
    void *victim, *plain, *routed;
} spiller;

static int32_t spill(void *context, const tally_oom *oom) {
    (void)oom;
    spiller *self = context;
    free_all(self->allocator, &self->victim, 1);
    self->plain = must_alloc(self->allocator, KIB);
    assert_ok(
        tally_private_pool_alloc(self->allocator, self->other_graph, KIB, 0, NULL, &self->routed));
    return 1;
}

static void a_pressure_callback_does_not_take_the_route_of_its_request(void **state) {
    for (int is_wrapped = 0; is_wrapped < 2; is_wrapped++) {
        rig r = rig_open(backend_of(state), NULL, is_wrapped ? NULL : "limit:24MiB");
        spiller self = {.allocator = r.pool};
        assert_ok(is_wrapped ? tally_limit_create(r.pool, 24 * MIB, &self.allocator) : TALLY_OK);
        tally_private_pool graph = 0;
        assert_ok(tally_private_pool_create(r.pool, &graph));
        assert_ok(tally_private_pool_create(r.pool, &self.other_graph));
        assert_ok(tally_set_pressure_callback(self.allocator, spill, &self));
        self.victim = must_alloc(self.allocator, 16 * MIB);
        void *blocks[3];
        assert_ok(tally_private_pool_alloc(self.allocator, graph, 12 * MIB, 0, NULL, &blocks[0]));
        assert_int_equal(location_of(r.pool, blocks[0]).private_pool, graph);
        assert_int_equal(location_of(r.pool, blocks[1] = self.plain).private_pool, 0);
        assert_int_equal(location_of(r.pool, blocks[2] = self.routed).private_pool,
                         self.other_graph);
        free_all(self.allocator, blocks, COUNT_OF(blocks));
        assert_ok(tally_private_pool_release(r.pool, graph));
        assert_ok(tally_private_pool_release(r.pool, self.other_graph));
        assert_ok(is_wrapped ? tally_allocator_destroy(self.allocator) : TALLY_OK);
        rig_close(&r);
    }
}

static void a_workspace_is_under_the_pools_limit_and_outside_a_wrappers(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    tally_allocator *limited = NULL;
    void *scratch = NULL;
    assert_ok(tally_limit_create(r.pool, MIB, &limited));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_workspace_acquire(limited, NULL, GIB, &scratch));
    assert_ok(tally_workspace_acquire(limited, NULL, 32 * MIB, &scratch));
    assert_ok(tally_workspace_release(limited, NULL));
    assert_ok(tally_allocator_destroy(limited));
    rig_close(&r);
}

static void a_free_over_the_cache_limit_leaves_busy_memory_for_later(void **state) {
    rig r = rig_open(backend_of(state), "lag:100", "cache_limit:0");
    void *small = must_alloc(r.pool, KIB), *other = must_alloc(r.pool, KIB);
    void *block = must_alloc(r.pool, 20 * MIB);
    rig_write(&r, NULL, block, 20 * MIB);
    assert_ok(tally_free(r.pool, block));
    assert_is(rig_report(&r).host_waits, 0);
    assert_is(committed_of(r.pool), 20 * MIB + PAGE);
    assert_ok(tally_sim_finish(r.device, NULL));
    assert_ok(tally_free(r.pool, small));
    assert_is(committed_of(r.pool), PAGE);
    assert_ok(tally_free(r.pool, other));
    rig_close(&r);
}

static void a_failed_request_does_not_raise_the_peak(void **state) {
    for (int is_limited = 0; is_limited < 2; is_limited++) {
        rig r = rig_open(backend_of(state), "capacity:8GiB", is_limited ? "limit:4GiB" : NULL);
        void *blocks[] = {must_alloc(r.pool, KIB), must_alloc(r.pool, GIB)};
        expect_oom(r.pool, (is_limited ? 3 : 7) * GIB - MIB, NULL,
                   is_limited ? TALLY_OOM_OVER_LIMIT : TALLY_OOM_FULL);
        assert_at_most(stats_of(r.pool).committed.all.peak, GIB + 8 * MIB);
        free_all(r.pool, blocks, COUNT_OF(blocks));
        rig_close(&r);
    }
}

static void virtual_memory_can_be_switched_under_live_blocks(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "capacity:64MiB", NULL);
    void *blocks[3] = {must_alloc(r.pool, 3 * MIB)};
    warm_cache(r.pool, 56 * MIB);
    assert_ok(tally_configure(r.pool, "virtual_memory:False"));
    blocks[1] = must_alloc(r.pool, 40 * MIB);
    assert_at_least(rig_report(&r).allocate_calls, 1);
    assert_int_equal(location_of(r.pool, blocks[1]).offset, 0);
    assert_ok(tally_configure(r.pool, "virtual_memory:True"));
    blocks[2] = must_alloc(r.pool, 3 * MIB);
    assert_int_equal(location_of(r.pool, blocks[2]).region, location_of(r.pool, blocks[0]).region);
    rig_verify(&r);
    free_all(r.pool, blocks, COUNT_OF(blocks));
    rig_close(&r);
}

static void a_field_that_the_library_does_not_know_reads_unset(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, NULL);
    struct {
        tally_stats known;
        int64_t newer;
    } stats = {.known.struct_size = sizeof stats};
    assert_ok(tally_get_stats(r.pool, &stats.known));
    assert_true(stats.newer == TALLY_UNSET);
    struct {
        tally_backend known;
        void *newer_callback;
    } table = {.known.struct_size = sizeof table, .newer_callback = &r};
    assert_ok(tally_device_get_backend(r.device, &table.known));
    assert_null(table.newer_callback);
    rig_close(&r);
}

/* ---- With a backend of the test's own ---- */

static tally_backend sim_table;
static tally_allocator *pool;
static _Atomic int frees, has_capture_begun, frees_in_capture;
static tally_status reentry;

static tally_status free_slowly(void *context, uint64_t address, uint64_t size) {
    frees++;
    usleep(20000);
    frees_in_capture += has_capture_begun;
    return sim_table.free(context, address, size);
}

static tally_status call_back_in(void *context, tally_stream stream, int32_t *is_capturing) {
    (void)context, (void)stream;
    tally_stats stats = TALLY_INIT(tally_stats);
    reentry = tally_get_stats(pool, &stats);
    *is_capturing = 1;
    return TALLY_OK;
}

static tally_status fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    (void)context, (void)stream, (void)address, (void)byte, (void)size;
    return tally_backend_error(1, "no work may enter a capture");
}

static tally_status read_back(void *context, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    (void)target;
    return fill(context, stream, source, 0, size);
}

static tally_device open_changed(void (*change)(tally_backend *table)) {
    assert_ok(th_sim_create("virtual_memory:False", 0, &sim_table));
    tally_backend table = sim_table;
    change(&table);
    tally_device device = 0;
    assert_ok(tally_device_open(&table, &device));
    assert_ok(tally_default_allocator(device, &pool));
    return device;
}

static void slow_down_frees(tally_backend *table) {
    table->free = free_slowly;
}

static void *trim(void *allocator) {
    require_ok(tally_trim(allocator));
    return NULL;
}

static void no_memory_goes_back_once_a_capture_has_begun(void **state) {
    (void)state;
    const tally_device device = open_changed(slow_down_frees);
    tally_allocator *other = NULL;
    assert_ok(tally_pool_create(device, NULL, &other));
    void *blocks[5];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(other, 32 * MIB);
    free_all(other, blocks, COUNT_OF(blocks));
    pthread_t thread;
    assert_is(pthread_create(&thread, NULL, trim, other), 0);
    while (frees == 0)
        usleep(100);
    assert_ok(tally_capture_begin(pool));
    has_capture_begun = 1;
    pthread_join(thread, NULL);
    assert_is(frees_in_capture, 0);
    assert_ok(tally_verify(other));
    assert_ok(tally_capture_end(pool));
    assert_ok(tally_allocator_destroy(other));
    assert_ok(tally_device_close(device));
}

static void call_back_under_the_guard(tally_backend *table) {
    table->stream_is_capturing = call_back_in;
    table->fill = fill;
    table->read = read_back;
}

static void a_backend_that_calls_back_under_the_guard_is_refused(void **state) {
    (void)state;
    alarm(60);
    const tally_device device = open_changed(call_back_under_the_guard);
    tally_allocator *guard = NULL;
    assert_ok(tally_guard_create(pool, &guard));
    void *block = must_alloc(guard, 100);
    assert_is(reentry, TALLY_ERROR_IN_USE);
    assert_ok(tally_free(guard, block));
    assert_ok(tally_allocator_destroy(guard));
    assert_ok(tally_configure(pool, "undeclared_uses:True")); /* its streams for ever capture */
    assert_ok(tally_device_close(device));
    alarm(0);
}

static tally_stream destroyed_stream;

static tally_status record_if_alive(void *context, void *event, tally_stream stream) {
    return stream == NULL || stream != destroyed_stream
               ? sim_table.event_record(context, event, stream)
               : tally_backend_error(1, "no such stream");
}

static void lack_a_device_wide_wait(tally_backend *table) {
    table->synchronize_device = NULL;
    table->event_record = record_if_alive;
}

static void with_record_at_free_no_wait_touches_a_destroyed_stream(void **state) {
    (void)state;
    const tally_device device = open_changed(lack_a_device_wide_wait);
    assert_ok(tally_configure(pool, "record_at_free:True,undeclared_uses:True"));
    assert_ok(tally_free(pool, must_alloc_on(pool, 32 * MIB, S1)));
    destroyed_stream = S1;
    assert_ok(tally_trim(pool));
    assert_is(committed_of(pool), 0);
    assert_ok(tally_device_close(device));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_SIMS(a_pressure_callback_does_not_take_the_route_of_its_request),
        ON_BOTH_SIMS(a_workspace_is_under_the_pools_limit_and_outside_a_wrappers),
        ON_BOTH_SIMS(a_free_over_the_cache_limit_leaves_busy_memory_for_later),
        ON_BOTH_SIMS(a_failed_request_does_not_raise_the_peak),
        cmocka_unit_test(virtual_memory_can_be_switched_under_live_blocks),
        cmocka_unit_test(a_field_that_the_library_does_not_know_reads_unset),
        cmocka_unit_test(with_record_at_free_no_wait_touches_a_destroyed_stream),
        cmocka_unit_test(no_memory_goes_back_once_a_capture_has_begun),
        cmocka_unit_test(a_backend_that_calls_back_under_the_guard_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
