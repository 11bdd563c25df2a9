/* Addresses and extents are budgets too. */
#include "backend/sim/sim.h"
#include "support/random.h"
#include "support/rig.h"

#include <tallyheap/streams.h>

static tally_backend sim_table;
static struct {
    int64_t addresses; /* that the driver grants, whatever its table says */
    int64_t largest_reservation, largest_extent;
} driver;

static tally_sim_report report_now(void) {
    tally_sim_report report;
    th_sim_read_report(sim_table.context, &report);
    return report;
}

static tally_status reserve(void *context, uint64_t size, uint64_t *address) {
    if (report_now().reserved_bytes + (int64_t)size > driver.addresses)
        return TALLY_ERROR_OUT_OF_MEMORY;
    if ((int64_t)size > driver.largest_reservation)
        driver.largest_reservation = (int64_t)size;
    return sim_table.reserve(context, size, address);
}

static tally_status create(void *context, uint64_t size, uint64_t *extent) {
    if ((int64_t)size > driver.largest_extent)
        driver.largest_extent = (int64_t)size;
    return sim_table.create(context, size, extent);
}

static tally_backend table_with(const char *sim_options, int64_t addresses) {
    assert_ok(th_sim_create(sim_options, 0, &sim_table));
    driver.addresses = addresses;
    driver.largest_reservation = driver.largest_extent = 0;
    tally_backend table = sim_table;
    table.reserve = reserve;
    table.create = create;
    return table;
}

static tally_device device;
static void *blocks[8192];

static tally_allocator *open_with(const tally_backend *table) {
    tally_allocator *pool = NULL;
    assert_ok(tally_device_open(table, &device));
    assert_ok(tally_default_allocator(device, &pool));
    return pool;
}

static void close_device(tally_allocator *pool) {
    assert_ok(tally_verify(pool));
    free_all(pool, blocks, COUNT_OF(blocks));
    assert_ok(tally_trim(pool));
    assert_is(report_now().reserved_bytes + report_now().misuses, 0);
    assert_ok(tally_device_close(device));
}

/* Returns the bytes that were live at the first refusal. */
static int64_t fill_up(tally_allocator *pool, int64_t size) {
    int64_t count = 0;
    while (tally_alloc(pool, (uint64_t)size, 0, NULL, &blocks[count]) == TALLY_OK)
        assert_at_most(++count, (int64_t)COUNT_OF(blocks) - 1);
    return count * size;
}

static void thousands_of_streams_and_graphs_leave_the_process_its_addresses(void **state) {
    (void)state;
    enum { EACH = 2500 };
    const tally_backend table = table_with("capacity:80GiB", INT64_MAX);
    tally_allocator *pool = open_with(&table);
    static tally_private_pool graphs[EACH];
    for (size_t i = 0; i < EACH; i++) {
        blocks[i] = must_alloc_on(pool, PAGE, stream_number(i));
        assert_ok(tally_private_pool_create(pool, &graphs[i]));
        assert_ok(tally_private_pool_alloc(pool, graphs[i], PAGE, 0, NULL, &blocks[EACH + i]));
    }
    assert_at_most(report_now().reserved_bytes, 4096 * GIB); /* of a process's 128 TiB */
    for (size_t i = 0; i < EACH; i++)
        assert_ok(tally_private_pool_release(pool, graphs[i]));
    close_device(pool);
}

static void a_small_budget_serves_every_arena_whether_or_not_it_is_declared(void **state) {
    (void)state;
    for (int is_declared = 0; is_declared < 2; is_declared++) {
        tally_backend table = table_with("capacity:1GiB", is_declared ? INT64_MAX : 2 * GIB);
        table.max_addresses = is_declared ? 2 * GIB : 0;
        tally_allocator *pool = open_with(&table);
        void *others[] = {must_alloc(pool, 4 * KIB), must_alloc_on(pool, 4 * MIB, S1)};
        assert_at_least(fill_up(pool, 4 * MIB), GIB - 32 * MIB);
        assert_at_most(report_now().reserved_bytes, 2 * GIB);
        free_all(pool, others, COUNT_OF(others));
        close_device(pool);
    }
}

static void one_block_does_not_reserve_what_the_next_needs(void **state) {
    (void)state;
    for (int is_declared = 0; is_declared < 2; is_declared++) {
        tally_backend table = table_with("capacity:80GiB", 80 * GIB);
        table.max_addresses = is_declared ? 80 * GIB : 0;
        tally_allocator *pool = open_with(&table);
        blocks[0] = must_alloc(pool, 12 * GIB);
        blocks[1] = must_alloc(pool, 50 * GIB);
        close_device(pool);
    }
}

static void a_lack_of_addresses_has_its_own_verdict(void **state) {
    (void)state;
    tally_backend table = table_with("capacity:8GiB", INT64_MAX);
    table.max_addresses = GIB;
    table.max_reservation = 256 * MIB;
    tally_allocator *pool = open_with(&table);
    expect_oom(pool, 300 * MIB, NULL, TALLY_OOM_NO_ADDRESSES);
    assert_between(fill_up(pool, 8 * MIB), 900 * MIB, GIB);
    expect_oom(pool, 8 * MIB, NULL, TALLY_OOM_NO_ADDRESSES);
    assert_contains(tally_last_error(), "no_addresses");
    expect_oom(pool, 9 * GIB, NULL, TALLY_OOM_FULL);
    assert_at_most(driver.largest_reservation, 256 * MIB);
    close_device(pool);
}

static void old_aliases_give_their_addresses_up(void **state) {
    (void)state;
    tally_backend table = table_with("capacity:256MiB", INT64_MAX);
    table.max_addresses = 384 * MIB;
    tally_allocator *pool = open_with(&table);
    for (int64_t step = 0; step < 2000; step++) {
        free_all(pool, &blocks[step * 7 % 11], 1);
        blocks[step * 7 % 11] = must_alloc(pool, (2 + step * 13 % 17) * MIB);
    }
    assert_at_least(report_now().unmap_calls, 1);
    close_device(pool);
}

/* The extents of the first blocks come to serve larger ones, and leave more obstructed holes than a
 * search tries in a row. No reservation can be twice their size. */
static void many_obstructed_holes_do_not_hide_a_new_reservation(void **state) {
    (void)state;
    enum { COUNT = 80 };
    tally_backend table = table_with("capacity:80GiB", 1024 * GIB);
    table.max_reservation = 64 * MIB;
    tally_allocator *pool = open_with(&table);
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = must_alloc(pool, 48 * MIB);
    free_all(pool, blocks, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = must_alloc(pool, 64 * MIB);
    for (int step = 0; step < 100; step++)
        warm_cache(pool, 48 * MIB);
    assert_at_most(report_now().reserved_bytes, (2 * COUNT + 1) * 64 * MIB);
    assert_is(report_now().host_waits + report_now().unmap_calls, 0);
    close_device(pool);
}

static void few_and_small_extents_still_fill_the_device(void **state) {
    (void)state;
    tally_backend table = table_with("capacity:24GiB", INT64_MAX);
    table.max_segments = 1024;
    table.max_segment_size = GIB;
    tally_allocator *pool = open_with(&table);
    assert_at_least(fill_up(pool, 4 * MIB), 24 * GIB - 64 * MIB);
    assert_at_most(stats_of(pool).num_driver_allocs - stats_of(pool).num_driver_frees, 1024);
    assert_at_most(driver.largest_reservation, GIB);
    free_all(pool, blocks, COUNT_OF(blocks));
    blocks[0] = must_alloc(pool, 3 * GIB); /* it may span extents, as it always could */
    assert_at_most(driver.largest_extent, GIB);
    close_device(pool);
}

static void random_work_on_many_streams_reserves_in_proportion_to_its_memory(void **state) {
    (void)state;
    enum { STREAMS = 32, SLOTS = 16 * STREAMS };
    rig r = rig_open(RIG_SIM, "capacity:80GiB", "undeclared_uses:True");
    uint64_t random = 1;
    for (int i = 0; i < 20000; i++) {
        const uint64_t slot = random_below(&random, SLOTS);
        assert_ok(tally_free(r.pool, blocks[slot]));
        blocks[slot] = must_alloc_on(r.pool, (2 + (int64_t)random_below(&random, 100)) * MIB,
                                     stream_number(slot % STREAMS));
    }
    assert_at_most(rig_report(&r).reserved_bytes, 16 * committed_of(r.pool));
    free_all(r.pool, blocks, SLOTS);
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thousands_of_streams_and_graphs_leave_the_process_its_addresses),
        cmocka_unit_test(a_small_budget_serves_every_arena_whether_or_not_it_is_declared),
        cmocka_unit_test(one_block_does_not_reserve_what_the_next_needs),
        cmocka_unit_test(a_lack_of_addresses_has_its_own_verdict),
        cmocka_unit_test(old_aliases_give_their_addresses_up),
        cmocka_unit_test(many_obstructed_holes_do_not_hide_a_new_reservation),
        cmocka_unit_test(random_work_on_many_streams_reserves_in_proportion_to_its_memory),
        cmocka_unit_test(few_and_small_extents_still_fill_the_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
