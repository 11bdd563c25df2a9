/* One allocator, one device in one process, and the budget. */
#include "pool/core/state.h"
#include "workers.h"

#include <pthread.h>
#include <stdio.h>
#include <tallyheap/backend.h>
#include <tallyheap/streams.h>

static void a_device_adds_up_its_pools(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_allocator *second = NULL;
    assert_ok(tally_pool_create(r.device, NULL, &second));
    warm_cache(r.pool, 64 * MIB);
    warm_cache(second, 32 * MIB);
    int64_t committed = 0;
    assert_ok(tally_get_committed(second, &committed));
    assert_is(committed, 32 * MIB);
    assert_is(term_bytes(totals_of(r.device), TALLY_TERM_POOLS, "pools"), 96 * MIB);
    assert_ok(tally_allocator_destroy(second));
    assert_is(totals_of(r.device).committed_bytes, 64 * MIB);
    rig_close(&r);
}

static void a_fresh_arena_counts_to_the_byte_and_shutdown_leaves_zero(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    uint64_t heap = 0, profile = 0;
    assert_ok(tally_arena_commit(r.device, "heap", 256 * MIB, &heap));
    assert_is(totals_of(r.device).committed_bytes, 256 * MIB);

    /* Profiling buffers are terms like any other, whatever the backend. */
    assert_ok(tally_arena_commit(r.device, "profiling", 5 * MIB + 1, &profile));
    warm_cache(r.pool, 32 * MIB);
    assert_is(term_bytes(totals_of(r.device), TALLY_TERM_ARENA, "profiling"), 6 * MIB);
    assert_is(totals_of(r.device).committed_bytes, 294 * MIB);
    if (r.backend == RIG_HOST) {
        ((char *)(uintptr_t)heap)[256 * MIB - 1] = 1;
    } else {
        assert_is(rig_report(&r).used_bytes, 294 * MIB);
        rig_write(&r, NULL, (void *)(uintptr_t)heap, 256 * MIB);
    }

    assert_ok(tally_arena_release(r.device, "heap", NULL));
    assert_ok(tally_arena_release(r.device, "profiling", NULL));
    assert_ok(tally_trim(r.pool));
    assert_is(totals_of(r.device).footprint_bytes, 0);
    assert_is(totals_of(r.device).term_count, 2);
    rig_close(&r);
}

static void totals_are_live_and_peaks_stand_apart(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, NULL);
    warm_cache(r.pool, 64 * MIB);
    assert_ok(tally_trim(r.pool));
    warm_cache(r.pool, 32 * MIB);
    assert_ok(tally_declare_external(r.device, "window", 48 * MIB));
    assert_ok(tally_declare_external(r.device, "window", 1001));
    tally_totals totals = totals_of(r.device);
    assert_is(totals.committed_bytes, 32 * MIB);
    assert_is(term_bytes(totals, TALLY_TERM_EXTERNAL, "window"), 1001);
    assert_is(totals.peak_committed_bytes, 64 * MIB);
    assert_is(totals.peak_footprint_bytes, 80 * MIB);

    assert_ok(tally_reset_total_peaks(r.device));
    totals = totals_of(r.device);
    assert_is(totals.peak_committed_bytes, 32 * MIB);
    assert_is(totals.peak_footprint_bytes, 32 * MIB + 1001);
    rig_close(&r);

    r = rig_open(RIG_SIM, NULL, NULL);
    assert_is(totals_of(r.device).peak_footprint_bytes, 0);
    assert_is(totals_of(r.device).footprint_bytes, 0);
    rig_close(&r);
}

static void workspaces_are_a_term_within_committed(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, NULL);
    warm_cache(r.pool, 64 * MIB);
    void *scratch = NULL;
    assert_ok(tally_workspace_acquire(r.pool, NULL, 24 * MIB, &scratch));
    assert_is(term_bytes(totals_of(r.device), TALLY_TERM_WORKSPACES, "workspaces"), 24 * MIB);
    assert_is(term_bytes(totals_of(r.device), TALLY_TERM_POOLS, "pools"), 40 * MIB);
    assert_is(totals_of(r.device).peak_committed_bytes, 64 * MIB);
    assert_ok(tally_workspace_release(r.pool, NULL));
    assert_ok(tally_trim(r.pool));
    assert_is(totals_of(r.device).footprint_bytes, 0);
    rig_close(&r);
}

static void an_arena_takes_cached_memory_before_it_fails(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB", NULL);
    uint64_t address = 0;
    warm_cache(r.pool, 48 * MIB);
    assert_ok(tally_arena_commit(r.device, "heap", 48 * MIB, &address));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY,
                  tally_arena_commit(r.device, "more", 32 * MIB, &address));
    tally_oom oom = TALLY_INIT(tally_oom);
    assert_ok(tally_last_oom(&oom));
    assert_is(oom.verdict, TALLY_OOM_FULL);

    assert_ok(tally_sim_fail(r.device, 1, 1, TALLY_ERROR_DRIVER));
    assert_status(TALLY_ERROR_DRIVER, tally_arena_release(r.device, "heap", NULL));
    assert_is(totals_of(r.device).footprint_bytes, 48 * MIB);
    assert_ok(tally_arena_release(r.device, "heap", NULL));
    rig_close(&r);
}

static void an_arena_outlasts_queued_work_and_captures(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    uint64_t address = 0;
    assert_ok(tally_arena_commit(r.device, "heap", PAGE, &address));
    tally_private_pool graph = 0;
    assert_ok(tally_private_pool_create(r.pool, &graph));
    assert_ok(tally_private_pool_enter(r.pool, graph, S2, TALLY_ENTER_TO_CAPTURE));
    assert_status(TALLY_ERROR_IN_USE, tally_arena_release(r.device, "heap", S1));
    assert_is(totals_of(r.device).committed_bytes, PAGE);
    assert_ok(tally_private_pool_leave(r.pool, S2));
    assert_ok(tally_private_pool_release(r.pool, graph));

    rig_write(&r, S1, (void *)(uintptr_t)address, PAGE);
    assert_ok(tally_arena_release(r.device, "heap", S1));
    rig_close(&r);
}

static void arenas_and_pools_share_the_backends_few_segments(void **state) {
    (void)state;
    tally_backend table = TALLY_INIT(tally_backend);
    assert_ok(tally_device_get_backend(card, &table));
    table.max_segments = 1;
    tally_device device = 0;
    assert_ok(tally_device_open(&table, &device));
    uint64_t address = 0;
    void *block = NULL;
    assert_ok(tally_arena_commit(device, "heap", PAGE, &address));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_arena_commit(device, "more", PAGE, &address));
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_default_alloc(device, 1, 0, NULL, &block));
    assert_ok(tally_arena_release(device, "heap", NULL));
    assert_ok(tally_default_alloc(device, 1, 0, NULL, &block));
    assert_ok(tally_default_free(block));
    assert_ok(tally_device_close(device));
}

static void bad_terms_are_refused_and_change_nothing(void **state) {
    (void)state;
    const tally_device device = open_card(NULL);
    uint64_t address = 0;
    assert_ok(tally_arena_commit(device, "heap", PAGE, &address));
    assert_status(TALLY_ERROR_IN_USE, tally_arena_commit(device, "heap", PAGE, &address));
    assert_status(TALLY_ERROR_IN_USE, tally_declare_external(device, "heap", 1));
    assert_status(TALLY_ERROR_IN_USE, tally_declare_external(device, "pools", 1));
    assert_ok(tally_declare_external(device, "heap", 0));
    assert_status(TALLY_ERROR_IN_USE, tally_device_close(device));
    assert_contains(tally_last_error(), "'heap'");
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_arena_release(device, "other", NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_arena_commit(device, "empty", 0, &address));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_declare_external(device, NULL, 1));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_declare_external(device, "", 1));
    assert_status(TALLY_ERROR_SIZE_OVERFLOW, tally_declare_external(device, "huge", UINT64_MAX));
    char name[64];
    snprintf(name, sizeof name, "%048d", 0);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_declare_external(device, name, 1));
    assert_is(totals_of(device).footprint_bytes, PAGE);

    for (int i = 3; i < TALLY_MAX_TERMS; i++) {
        snprintf(name, sizeof name, "%047d", i);
        assert_ok(tally_declare_external(device, name, 1));
    }
    assert_status(TALLY_ERROR_IN_USE, tally_declare_external(device, "one too many", 1));
    assert_ok(tally_declare_external(device, name, 2));
    assert_ok(tally_arena_release(device, "heap", NULL));
    assert_is(term_bytes(totals_of(device), TALLY_TERM_EXTERNAL, name), 2);
    assert_is(totals_of(device).footprint_bytes, TALLY_MAX_TERMS - 2);
    assert_ok(tally_device_close(device));
}

static void *grow_and_trim(void *pool) {
    for (int i = 0; i < 300; i++) {
        void *block = NULL;
        require_ok(tally_alloc(pool, 32 * MIB, 0, NULL, &block));
        require_ok(tally_free(pool, block));
        require(term_bytes(totals_of(card), TALLY_TERM_POOLS, "pools") >= 32 * MIB);
        require_ok(tally_trim(pool));
    }
    return NULL;
}

static void pools_on_many_threads_share_one_exact_total(void **state) {
    (void)state;
    tally_allocator *pools[4];
    pthread_t threads[COUNT_OF(pools)];
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        assert_ok(tally_pool_create(card, NULL, &pools[i]));
        assert_is(pthread_create(&threads[i], NULL, grow_and_trim, pools[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(pools); i++) {
        assert_is(pthread_join(threads[i], NULL), 0);
        assert_ok(tally_allocator_destroy(pools[i]));
    }
    assert_is(totals_of(card).committed_bytes, 0);
    assert_between(totals_of(card).peak_committed_bytes, 32 * MIB, 128 * MIB);
}

static void the_budget_subtracts_what_the_books_do_not_explain(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "capacity:256MiB", NULL);
    warm_cache(r.pool, 64 * MIB);
    tally_budget budget = budget_of(r.device, TALLY_UNSET, 16 * MIB);
    assert_is(budget.capacity_bytes, 256 * MIB);
    assert_is(budget.unexplained_bytes, 0);
    assert_is(budget.available_bytes, 176 * MIB);
    assert_is(budget_of(r.device, GIB, 16 * MIB).available_bytes, 176 * MIB);

    /* The driver's figure misses this window, and the books must win. */
    assert_ok(tally_declare_external(r.device, "window", 10 * MIB));
    budget = budget_of(r.device, TALLY_UNSET, 16 * MIB);
    assert_is(budget.unexplained_bytes, -10 * MIB);
    assert_is(budget.available_bytes, 166 * MIB);
    assert_is(budget_of(r.device, 70 * MIB, 0).available_bytes, 0);
    assert_is(budget_of(r.device, TALLY_UNSET, INT64_MAX).available_bytes, 0);

    /* Here the books miss what someone took behind their back. */
    const tally_backend *driver = &th_pool_beneath(r.pool)->driver->table;
    uint64_t address = 0;
    assert_ok(driver->allocate(driver->context, 40 * MIB, &address));
    budget = budget_of(r.device, TALLY_UNSET, 16 * MIB);
    assert_is(budget.unexplained_bytes, 30 * MIB);
    assert_is(budget.available_bytes, 136 * MIB);
    assert_ok(driver->free(driver->context, address, 40 * MIB));
    rig_close(&r);
}

static void a_budget_needs_a_capacity_from_someone(void **state) {
    (void)state;
    tally_budget budget = TALLY_INIT(tally_budget);
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_get_budget(card, TALLY_UNSET, 0, &budget));
    assert_contains(tally_last_error(), "give a capacity");
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_budget(card, -1, 0, &budget));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_budget(card, GIB, -1, &budget));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_budget(card, GIB, 0, NULL));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_BACKENDS(a_device_adds_up_its_pools),
        ON_ALL_BACKENDS(a_fresh_arena_counts_to_the_byte_and_shutdown_leaves_zero),
        cmocka_unit_test(totals_are_live_and_peaks_stand_apart),
        cmocka_unit_test(workspaces_are_a_term_within_committed),
        ON_BOTH_SIMS(an_arena_takes_cached_memory_before_it_fails),
        ON_BOTH_SIMS(an_arena_outlasts_queued_work_and_captures),
        cmocka_unit_test(arenas_and_pools_share_the_backends_few_segments),
        cmocka_unit_test(bad_terms_are_refused_and_change_nothing),
        cmocka_unit_test(pools_on_many_threads_share_one_exact_total),
        cmocka_unit_test(the_budget_subtracts_what_the_books_do_not_explain),
        cmocka_unit_test(a_budget_needs_a_capacity_from_someone),
    };
    return cmocka_run_group_tests(tests, open_private_board, close_private_board);
}
