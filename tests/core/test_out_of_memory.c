/* The remedies that come before out of memory, and the verdicts that come with it. */
#include "support/rig.h"

#include <tallyheap/streams.h>

static void a_full_device_says_full(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB", NULL);
    void *block = must_alloc(r.pool, 48 * MIB);
    const tally_oom oom = expect_oom(r.pool, 32 * MIB, NULL, TALLY_OOM_FULL);
    assert_is(oom.allocated_bytes, 48 * MIB);
    assert_is(oom.limit_bytes, TALLY_UNSET);
    assert_is(oom.device_total_bytes, 64 * MIB);
    assert_is(oom.device_free_bytes, 64 * MIB - oom.committed_bytes);

    const tally_stats stats = stats_of(r.pool);
    assert_is(stats.num_ooms, 1);
    assert_is(stats.num_allocs, 1);
    assert_is(stats.requested.all.peak, 48 * MIB);
    warm_cache(r.pool, 16 * MIB);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void a_request_beyond_any_machine_says_full(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    expect_oom(r.pool, INT64_C(1) << 47, NULL, TALLY_OOM_FULL);
    assert_is(committed_of(r.pool), 0);
    rig_close(&r);
}

static void the_limit_says_over_limit_until_it_is_lifted(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    void *block = must_alloc(r.pool, 48 * MIB);
    assert_is(expect_oom(r.pool, 32 * MIB, NULL, TALLY_OOM_OVER_LIMIT).limit_bytes, 64 * MIB);
    warm_cache(r.pool, 16 * MIB);
    assert_is(stats_of(r.pool).committed.all.peak, 64 * MIB);

    assert_ok(tally_configure(r.pool, "limit:none"));
    warm_cache(r.pool, 32 * MIB);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void holes_in_a_segment_say_fragmented(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM_PLAIN, "capacity:64MiB", NULL);
    warm_cache(r.pool, 64 * MIB);
    void *holes[2], *kept[2];
    for (size_t i = 0; i < 2; i++) {
        holes[i] = must_alloc(r.pool, 16 * MIB);
        kept[i] = must_alloc(r.pool, 16 * MIB);
    }
    free_all(r.pool, holes, 2);
    const tally_oom oom = expect_oom(r.pool, 32 * MIB, NULL, TALLY_OOM_FRAGMENTED);
    assert_is(oom.cached_bytes, 32 * MIB);
    assert_is(oom.largest_free_bytes, 16 * MIB);
    free_all(r.pool, kept, 2);
    rig_close(&r);
}

static void pages_pinned_by_small_blocks_say_fragmented(void **state) {
    rig r = rig_open(backend_of(state), "capacity:8MiB", NULL);
    void *holes[8], *kept[8];
    for (size_t i = 0; i < 8; i++) {
        holes[i] = must_alloc(r.pool, 512 * KIB);
        kept[i] = must_alloc(r.pool, 512 * KIB);
    }
    free_all(r.pool, holes, 8);
    const tally_oom oom = expect_oom(r.pool, MIB, NULL, TALLY_OOM_FRAGMENTED);
    assert_is(oom.cached_bytes, 4 * MIB);
    assert_is(oom.largest_free_bytes, 512 * KIB);
    free_all(r.pool, kept, 8);
    rig_close(&r);
}

/* Frees a block that S2 will go on using for a long time. */
static void leave_pending(const rig *r, int64_t size) {
    void *block = must_alloc_on(r->pool, size, S1);
    assert_ok(tally_declare_use(r->pool, block, S2));
    rig_write(r, S2, block, size);
    assert_ok(tally_free(r->pool, block));
}

static void memory_that_a_stream_still_uses_says_pending(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB,lag:1000", "host_wait:False");
    leave_pending(&r, 48 * MIB);
    assert_is(expect_oom(r.pool, 32 * MIB, S1, TALLY_OOM_PENDING).pending_bytes, 48 * MIB);
    assert_is(rig_report(&r).host_waits, 0);

    assert_ok(tally_sim_finish(r.device, S2));
    assert_ok(tally_free(r.pool, must_alloc_on(r.pool, 32 * MIB, S1)));
    rig_close(&r);
}

static void pending_memory_is_waited_for_before_failing(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB,lag:1000", NULL);
    leave_pending(&r, 48 * MIB);
    void *block = must_alloc_on(r.pool, 32 * MIB, S1);
    rig_write(&r, S1, block, 32 * MIB);
    assert_is(stats_of(r.pool).num_ooms, 0);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void another_pools_blocks_say_held_outside_but_its_cache_is_taken(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB", NULL);
    tally_allocator *other;
    assert_ok(tally_pool_create(r.device, NULL, &other));
    void *held = must_alloc(other, 48 * MIB);
    const tally_oom oom = expect_oom(r.pool, 32 * MIB, NULL, TALLY_OOM_HELD_OUTSIDE);
    assert_is(oom.device_free_bytes, 16 * MIB - oom.committed_bytes);

    assert_ok(tally_free(other, held));
    warm_cache(r.pool, 32 * MIB);
    assert_at_most(committed_of(other), 32 * MIB);
    assert_ok(tally_allocator_destroy(other));
    rig_close(&r);
}

static void a_little_held_elsewhere_is_not_blamed_for_a_full_device(void **state) {
    rig r = rig_open(backend_of(state), "capacity:256MiB", NULL);
    tally_allocator *other;
    assert_ok(tally_pool_create(r.device, NULL, &other));
    void *context = must_alloc(other, 12 * MIB), *held = must_alloc(r.pool, 232 * MIB);
    expect_oom(r.pool, 16 * MIB, NULL, TALLY_OOM_FULL);
    assert_ok(tally_free(r.pool, held));
    assert_ok(tally_free(other, context));
    assert_ok(tally_allocator_destroy(other));
    rig_close(&r);
}

static void a_few_pieces_are_blamed_only_by_a_job_that_once_held_as_much(void **state) {
    rig r = rig_open(backend_of(state), "capacity:256MiB", NULL);
    void *holes[8], *kept[8];
    for (size_t i = 0; i < 8; i++) {
        holes[i] = must_alloc(r.pool, 512 * KIB);
        kept[i] = must_alloc(r.pool, 512 * KIB);
    }
    free_all(r.pool, holes, 8);
    void *held = must_alloc(r.pool, 248 * MIB);
    expect_oom(r.pool, MIB, NULL, TALLY_OOM_FULL);
    for (size_t i = 0; i < 8; i++)
        holes[i] = must_alloc(r.pool, 512 * KIB);
    free_all(r.pool, holes, 8);
    expect_oom(r.pool, MIB, NULL, TALLY_OOM_FRAGMENTED);
    free_all(r.pool, kept, 8);
    assert_ok(tally_free(r.pool, held));
    rig_close(&r);
}

static void the_small_cache_is_given_up_for_a_large_block(void **state) {
    const rig_backend backend = backend_of(state);
    rig r = rig_open(backend, "capacity:64MiB", backend == RIG_HOST ? "limit:64MiB" : NULL);
    void *blocks[64];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(r.pool, MIB);
    free_all(r.pool, blocks, COUNT_OF(blocks));
    warm_cache(r.pool, 64 * MIB);
    warm_cache(r.pool, MIB);
    assert_is(stats_of(r.pool).committed.all.peak, 64 * MIB);
    assert_is(stats_of(r.pool).num_ooms, 0);
    rig_close(&r);
}

static void a_tight_device_gets_a_smaller_segment(void **state) {
    rig r = rig_open(backend_of(state), "capacity:4MiB", NULL);
    warm_cache(r.pool, 3 * MIB);
    assert_is(committed_of(r.pool), 4 * MIB);
    rig_close(&r);
}

/* Nothing can go back during a capture, so a graph on a full device depends on an idle segment. */
static void a_graph_finds_an_idle_segment_behind_many_holes(void **state) {
    (void)state;
    enum { HOLES = 40 };
    rig r = rig_open(RIG_SIM_PLAIN, "capacity:860MiB", NULL);
    void *blocks[2 * HOLES], *in_graph = NULL;
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = must_alloc(r.pool, i % 2 == 0 ? 8 * MIB : 12 * MIB);
    void *idle[] = {must_alloc(r.pool, 20 * MIB), must_alloc(r.pool, 40 * MIB)};
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
        free_all(r.pool, &blocks[i], 1);
    free_all(r.pool, idle, COUNT_OF(idle));
    /* In taking the larger one, the pool learns that the work on both has finished. */
    void *rest = must_alloc_on(r.pool, 40 * MIB, S2);
    assert_is(rig_report(&r).free_calls, 0);

    tally_private_pool graph = 0;
    assert_ok(tally_private_pool_create(r.pool, &graph));
    assert_ok(tally_private_pool_enter(r.pool, graph, S1, TALLY_ENTER_TO_CAPTURE));
    const tally_status status = tally_alloc(r.pool, 12 * MIB, 0, S1, &in_graph);
    assert_ok(tally_private_pool_leave(r.pool, S1));
    assert_ok(status);
    free_all(r.pool, (void *[]){in_graph, rest}, 2);
    assert_ok(tally_private_pool_release(r.pool, graph));
    free_all(r.pool, blocks, COUNT_OF(blocks));
    rig_close(&r);
}

/* A runtime's own cache of blocks, which gives up one each time that it is asked. */
typedef struct hoard {
    tally_allocator *pool;
    void *blocks[4];
    int count, calls;
    tally_oom last_oom;
} hoard;

static int32_t give_up_one_block(void *context, const tally_oom *oom) {
    hoard *self = context;
    self->calls++;
    self->last_oom = *oom;
    if (self->count == 0)
        return 0;
    assert_ok(tally_free(self->pool, self->blocks[--self->count]));
    return 1;
}

static void fill_hoard(hoard *self, tally_allocator *pool, int count) {
    *self = (hoard){.pool = pool};
    while (self->count < count)
        self->blocks[self->count++] = must_alloc(pool, 16 * MIB);
    assert_ok(tally_set_pressure_callback(pool, give_up_one_block, self));
}

static void the_pressure_callback_runs_until_the_request_fits(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    hoard h;
    fill_hoard(&h, r.pool, 4);
    warm_cache(r.pool, 32 * MIB);
    assert_is(h.calls, 2);
    assert_is(h.last_oom.verdict, TALLY_OOM_OVER_LIMIT);
    assert_is(h.last_oom.request_bytes, 32 * MIB);
    assert_is(h.last_oom.allocated_bytes, 48 * MIB);
    assert_is(stats_of(r.pool).num_retries, 1);
    assert_is(stats_of(r.pool).num_ooms, 0);
    free_all(r.pool, h.blocks, (size_t)h.count);
    rig_close(&r);
}

static void the_pressure_callback_is_the_last_remedy(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    hoard h;
    fill_hoard(&h, r.pool, 1);
    warm_cache(r.pool, MIB);
    warm_cache(r.pool, 48 * MIB);
    assert_is(h.calls, 0);

    expect_oom(r.pool, 80 * MIB, NULL, TALLY_OOM_OVER_LIMIT);
    assert_is(h.calls, 2);
    assert_is(stats_of(r.pool).num_ooms, 1);

    assert_ok(tally_set_pressure_callback(r.pool, NULL, NULL));
    expect_oom(r.pool, 80 * MIB, NULL, TALLY_OOM_OVER_LIMIT);
    assert_is(h.calls, 2);
    rig_close(&r);
}

static int32_t claim_to_have_freed(void *context, const tally_oom *oom) {
    (void)oom;
    int *calls = context;
    assert_at_most(++*calls, 10000);
    return 1;
}

static void a_callback_that_never_helps_does_not_loop_for_ever(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    int calls = 0;
    assert_ok(tally_set_pressure_callback(r.pool, claim_to_have_freed, &calls));
    expect_oom(r.pool, 80 * MIB, NULL, TALLY_OOM_OVER_LIMIT);
    assert_at_least(calls, 1);
    rig_close(&r);
}

static void verdicts_have_fixed_names(void **state) {
    (void)state;
    assert_string_equal(tally_oom_verdict_name(TALLY_OOM_FULL), "full");
    assert_string_equal(tally_oom_verdict_name(TALLY_OOM_OVER_LIMIT), "over_limit");
    assert_string_equal(tally_oom_verdict_name(TALLY_OOM_FRAGMENTED), "fragmented");
    assert_string_equal(tally_oom_verdict_name(TALLY_OOM_PENDING), "pending");
    assert_string_equal(tally_oom_verdict_name(TALLY_OOM_HELD_OUTSIDE), "held_outside");
}

int main(void) {
    const struct CMUnitTest out_of_memory[] = {
        ON_BOTH_SIMS(a_full_device_says_full),
        ON_ALL_BACKENDS(a_request_beyond_any_machine_says_full),
        ON_ALL_BACKENDS(the_limit_says_over_limit_until_it_is_lifted),
        cmocka_unit_test(holes_in_a_segment_say_fragmented),
        ON_BOTH_SIMS(pages_pinned_by_small_blocks_say_fragmented),
        ON_BOTH_SIMS(memory_that_a_stream_still_uses_says_pending),
        ON_BOTH_SIMS(pending_memory_is_waited_for_before_failing),
        ON_BOTH_SIMS(another_pools_blocks_say_held_outside_but_its_cache_is_taken),
        ON_BOTH_SIMS(a_little_held_elsewhere_is_not_blamed_for_a_full_device),
        ON_BOTH_SIMS(a_few_pieces_are_blamed_only_by_a_job_that_once_held_as_much),
        ON_ALL_BACKENDS(the_small_cache_is_given_up_for_a_large_block),
        ON_BOTH_SIMS(a_tight_device_gets_a_smaller_segment),
        cmocka_unit_test(a_graph_finds_an_idle_segment_behind_many_holes),
        ON_ALL_BACKENDS(the_pressure_callback_runs_until_the_request_fits),
        ON_ALL_BACKENDS(the_pressure_callback_is_the_last_remedy),
        ON_ALL_BACKENDS(a_callback_that_never_helps_does_not_loop_for_ever),
        cmocka_unit_test(verdicts_have_fixed_names),
    };
    return cmocka_run_group_tests(out_of_memory, NULL, NULL);
}
