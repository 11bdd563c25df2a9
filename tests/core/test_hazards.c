/* Hazards that show only over many rounds, with an awkward driver, or between two pools. */
#include "backend/sim/sim.h"
#include "support/rig.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <tallyheap/streams.h>
#include <unistd.h>

static tally_private_pool begin_capture(tally_allocator *pool, tally_stream stream) {
    tally_private_pool graph = 0;
    assert_ok(tally_private_pool_create(pool, &graph));
    assert_ok(tally_private_pool_enter(pool, graph, stream, TALLY_ENTER_TO_CAPTURE));
    return graph;
}

static void graphs_can_be_captured_and_released_without_end(void **state) {
    rig r = rig_open(backend_of(state), "capacity:256MiB,lag:1000", NULL);
    for (int i = 0; i < 200; i++) {
        const tally_private_pool graph = begin_capture(r.pool, S1);
        void *block = must_alloc_on(r.pool, 64 * MIB, S1);
        assert_ok(tally_free(r.pool, block));
        assert_ok(tally_private_pool_leave(r.pool, S1));
        rig_write(&r, S1, block, 64 * MIB);
        assert_ok(tally_private_pool_release(r.pool, graph));
        assert_is(committed_of(r.pool), 64 * MIB);
        assert_at_most(rig_report(&r).reserved_bytes, 512 * MIB);
    }
    rig_close(&r);
}

static void a_small_graph_leaves_a_large_idle_segment_alone(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM_PLAIN, "capacity:1GiB", NULL);
    warm_cache(r.pool, 800 * MIB);
    tally_private_pool graph = 0;
    assert_ok(tally_private_pool_create(r.pool, &graph));
    assert_ok(tally_private_pool_enter(r.pool, graph, NULL, 0));
    warm_cache(r.pool, 4 * MIB);
    assert_ok(tally_private_pool_leave(r.pool, NULL));
    warm_cache(r.pool, 800 * MIB);
    assert_ok(tally_private_pool_release(r.pool, graph));
    rig_close(&r);
}

static void streams_that_are_never_retired_share_their_addresses(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "capacity:256MiB,lag:2", "record_at_free:True");
    for (uintptr_t i = 1; i <= 200; i++) {
        void *block = must_alloc_on(r.pool, 4 * MIB, stream_number(i));
        rig_write(&r, stream_number(i), block, 4 * MIB);
        assert_ok(tally_free(r.pool, block));
    }
    assert_at_most(rig_report(&r).reserved_bytes, 4 * (512 * MIB));
    rig_close(&r);
}

static tally_backend sim_table;

static tally_backend fresh_sim_table(void) {
    assert_ok(th_sim_create("capacity:1GiB", 0, &sim_table));
    return sim_table;
}

/* There are addresses for one arena only. */
static tally_status reserve_once(void *context, uint64_t size, uint64_t *address) {
    tally_sim_report report;
    th_sim_read_report(context, &report);
    return report.reserved_bytes > 0 ? TALLY_ERROR_OUT_OF_MEMORY
                                     : sim_table.reserve(context, size, address);
}

static void empty_regions_give_their_addresses_to_a_request_that_finds_none(void **state) {
    (void)state;
    tally_backend table = fresh_sim_table();
    table.reserve = reserve_once;
    tally_device device = 0;
    tally_allocator *first = NULL, *second = NULL;
    assert_ok(tally_device_open(&table, &device));
    assert_ok(tally_default_allocator(device, &first));
    assert_ok(tally_pool_create(device, "cache_limit:0", &second));
    warm_cache(first, KIB);
    warm_cache(first, 8 * MIB);
    warm_cache(second, 8 * MIB);
    assert_is(committed_of(second), 0);
    void *block = must_alloc(first, KIB);
    expect_oom(first, 8 * MIB, NULL, TALLY_OOM_NO_ADDRESSES);
    assert_ok(tally_free(first, block));
    assert_ok(tally_allocator_destroy(second));
    assert_ok(tally_device_close(device));
}

static void free_while_shared(const rig *r, int64_t size) {
    void *block = must_alloc_on(r->pool, size, S1);
    assert_ok(tally_declare_use(r->pool, block, S2));
    rig_write(r, S2, block, size);
    assert_ok(tally_free(r->pool, block));
}

static void the_cache_limit_holds_for_blocks_that_were_pending(void **state) {
    rig r = rig_open(backend_of(state), "capacity:1GiB,lag:1000", "cache_limit:4MiB");
    void *small = must_alloc_on(r.pool, KIB, S1);
    free_while_shared(&r, 200 * MIB);
    assert_ok(tally_sim_finish(r.device, S2));
    assert_ok(tally_free(r.pool, small));
    assert_at_most(committed_of(r.pool), 4 * MIB);

    free_while_shared(&r, 200 * MIB);
    assert_ok(tally_sim_finish(r.device, S2));
    small = must_alloc_on(r.pool, KIB, S3);
    assert_at_most(committed_of(r.pool), 6 * MIB);
    assert_is(rig_report(&r).host_waits, 0);
    assert_ok(tally_free(r.pool, small));
    rig_close(&r);
}

/* There every free is pending at first. */
static void the_cache_limit_holds_in_pinned_memory(void **state) {
    (void)state;
    tally_backend table = fresh_sim_table();
    table.flags |= TALLY_BACKEND_HOST_ACCESS | TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST;
    tally_device device = 0;
    tally_allocator *pool = NULL;
    assert_ok(tally_device_open(&table, &device));
    assert_ok(tally_default_allocator(device, &pool));
    assert_ok(tally_configure(pool, "cache_limit:32MiB"));
    warm_cache(pool, 100 * MIB);
    assert_is(committed_of(pool), 0);
    assert_ok(tally_device_close(device));
}

/* Page tables take device memory too. */
static tally_status map_while_half_is_free(void *context, uint64_t address, uint64_t size,
                                           uint64_t extent) {
    int64_t free_bytes = 0, total_bytes = 0;
    require_ok(sim_table.memory_info(context, &free_bytes, &total_bytes));
    return free_bytes < total_bytes / 2 ? TALLY_ERROR_OUT_OF_MEMORY
                                        : sim_table.map(context, address, size, extent);
}

static void a_driver_with_no_room_to_map_gets_the_cache_back_and_then_an_answer(void **state) {
    (void)state;
    tally_backend table = fresh_sim_table();
    table.map = map_while_half_is_free;
    tally_device device = 0;
    tally_allocator *pool = NULL;
    assert_ok(tally_device_open(&table, &device));
    assert_ok(tally_pool_create(device, "stitch:False", &pool));
    warm_cache(pool, 400 * MIB);
    void *block = must_alloc_on(pool, 400 * MIB, S1);
    (void)expect_oom(pool, 400 * MIB, S1, TALLY_OOM_HELD_OUTSIDE);
    assert_ok(tally_verify(pool));
    assert_ok(tally_free(pool, block));
    assert_ok(tally_allocator_destroy(pool));
    assert_ok(tally_device_close(device));
}

static void a_backend_without_stream_waits_never_stops_the_host_in_a_capture(void **state) {
    (void)state;
    tally_backend table = fresh_sim_table();
    table.stream_wait = NULL;
    tally_device device = 0;
    tally_allocator *pool = NULL;
    assert_ok(tally_device_open(&table, &device));
    assert_ok(tally_pool_create(device, "record_at_free:True", &pool));
    assert_ok(tally_free(pool, must_alloc_on(pool, PAGE, S2)));
    const tally_private_pool graph = begin_capture(pool, S1);
    void *block = NULL;
    assert_status(TALLY_ERROR_IN_USE, tally_alloc(pool, PAGE, 0, S2, &block));
    assert_ok(tally_private_pool_leave(pool, S1));
    assert_ok(tally_private_pool_release(pool, graph));
    assert_ok(tally_free(pool, must_alloc_on(pool, PAGE, S2)));
    assert_ok(tally_allocator_destroy(pool));
    assert_ok(tally_device_close(device));
}

static atomic_bool trim_began, trim_ended;

static tally_status release_slowly(void *context, uint64_t extent, uint64_t size) {
    trim_began = true;
    usleep(50000);
    trim_ended = true;
    return sim_table.release(context, extent, size);
}

static void *trim(void *pool) {
    require_ok(tally_trim(pool));
    return NULL;
}

static void a_capture_begins_after_a_trim_of_another_pool_has_ended(void **state) {
    (void)state;
    tally_backend table = fresh_sim_table();
    table.release = release_slowly;
    tally_device device = 0;
    tally_allocator *trimmed = NULL, *capturing = NULL;
    assert_ok(tally_device_open(&table, &device));
    assert_ok(tally_pool_create(device, NULL, &trimmed));
    assert_ok(tally_default_allocator(device, &capturing));
    warm_cache(trimmed, PAGE);
    pthread_t thread;
    assert_is(pthread_create(&thread, NULL, trim, trimmed), 0);
    while (!trim_began)
        sched_yield();
    const tally_private_pool graph = begin_capture(capturing, S1);
    assert_true(trim_ended);
    assert_is(pthread_join(thread, NULL), 0);
    assert_ok(tally_private_pool_leave(capturing, S1));
    assert_ok(tally_private_pool_release(capturing, graph));
    assert_ok(tally_allocator_destroy(trimmed));
    assert_ok(tally_device_close(device));
}

int main(void) {
    const struct CMUnitTest hazards[] = {
        ON_BOTH_SIMS(graphs_can_be_captured_and_released_without_end),
        cmocka_unit_test(empty_regions_give_their_addresses_to_a_request_that_finds_none),
        ON_BOTH_SIMS(the_cache_limit_holds_for_blocks_that_were_pending),
        cmocka_unit_test(the_cache_limit_holds_in_pinned_memory),
        cmocka_unit_test(a_small_graph_leaves_a_large_idle_segment_alone),
        cmocka_unit_test(streams_that_are_never_retired_share_their_addresses),
        cmocka_unit_test(a_driver_with_no_room_to_map_gets_the_cache_back_and_then_an_answer),
        cmocka_unit_test(a_backend_without_stream_waits_never_stops_the_host_in_a_capture),
        cmocka_unit_test(a_capture_begins_after_a_trim_of_another_pool_has_ended),
    };
    return cmocka_run_group_tests(hazards, NULL, NULL);
}
