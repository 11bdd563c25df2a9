/* Stream order. The device runs far behind the host, and rig_write fails on any race. */
#include "support/rig.h"

#define STALLED "lag:1000000"
#define SIZE (16 * MIB)

static void *written_block(const rig *r, int64_t size, tally_stream stream) {
    void *block = must_alloc_on(r->pool, size, stream);
    rig_write(r, stream, block, size);
    return block;
}

/* `reader` reads the block after the work now queued on `owner`. */
static void share(const rig *r, void *block, tally_stream owner, tally_stream reader) {
    assert_ok(tally_declare_use(r->pool, block, reader));
    assert_ok(tally_sim_order(r->device, reader, owner));
    assert_ok(tally_sim_launch(r->device, reader, TALLY_SIM_READ, block, SIZE));
}

static void a_stream_reuses_its_own_block_without_waiting(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    void *first = written_block(&r, SIZE, S1);
    assert_ok(tally_free(r.pool, first));
    void *second = written_block(&r, SIZE, S1);
    assert_ptr_equal(second, first);
    assert_is(rig_report(&r).host_waits + rig_report(&r).device_waits, 0);
    assert_ok(tally_free(r.pool, second));
    rig_close(&r);
}

static void another_stream_never_races_with_a_freed_blocks_work(void **state) {
    const int64_t sizes[] = {4 * KIB, SIZE};
    rig r = rig_open(backend_of(state), STALLED, NULL);
    for (uintptr_t turn = 0; turn < 12; turn++)
        assert_ok(tally_free(r.pool, written_block(&r, sizes[turn % 2], stream_number(turn % 3))));
    assert_is(rig_report(&r).host_waits, 0);
    rig_close(&r);
}

static void another_streams_cache_is_taken_when_the_device_is_full(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB," STALLED, NULL);
    for (uintptr_t turn = 0; turn < 6; turn++)
        assert_ok(tally_free(r.pool, written_block(&r, 48 * MIB, stream_number(turn % 3))));
    assert_is(stats_of(r.pool).num_ooms, 0);
    rig_close(&r);
}

static void a_shared_block_is_pending_until_every_reader_finishes(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    void *shared = written_block(&r, SIZE, S1);
    share(&r, shared, S1, S2);
    share(&r, shared, S1, S3);
    assert_ok(tally_free(r.pool, shared));
    const tally_stats stats = stats_of(r.pool);
    assert_is(stats.pending.large.current, SIZE);
    assert_is(stats.allocated.all.current, 0);
    assert_is(stats.num_frees, 1);
    assert_is(rig_report(&r).host_waits, 0);

    assert_ok(tally_sim_finish(r.device, S2));
    void *blocks[2] = {written_block(&r, SIZE, S1)};
    assert_ok(tally_sim_finish(r.device, S3));
    blocks[1] = written_block(&r, SIZE, S1);
    assert_is(stats_of(r.pool).pending.all.current, 0);
    assert_is(committed_of(r.pool), 2 * SIZE);
    free_all(r.pool, blocks, 2);
    rig_close(&r);
}

static void a_declared_use_covers_work_queued_up_to_the_free(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    void *shared = must_alloc_on(r.pool, SIZE, S1);
    assert_ok(tally_declare_use(r.pool, shared, S2));
    assert_ok(tally_sim_finish(r.device, S2));
    rig_write(&r, S2, shared, SIZE);
    assert_ok(tally_free(r.pool, shared));
    assert_ok(tally_free(r.pool, written_block(&r, SIZE, S1)));
    rig_close(&r);
}

static void declaring_the_blocks_own_stream_changes_nothing(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    void *block = written_block(&r, SIZE, S1);
    assert_ok(tally_declare_use(r.pool, block, S1));
    assert_ok(tally_free(r.pool, block));
    assert_is(stats_of(r.pool).pending.all.peak, 0);
    rig_close(&r);
}

static void a_block_may_be_shared_with_many_streams(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    void *shared = written_block(&r, SIZE, S1);
    for (uintptr_t reader = 2; reader < 102; reader++)
        share(&r, shared, S1, stream_number(reader));
    assert_ok(tally_free(r.pool, shared));
    for (uintptr_t reader = 2; reader < 102; reader++) {
        assert_ok(tally_free(r.pool, written_block(&r, SIZE, S1)));
        assert_ok(tally_sim_finish(r.device, stream_number(reader)));
    }
    rig_close(&r);
}

static void trim_waits_for_queued_work_before_it_unmaps(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    void *shared = written_block(&r, SIZE, S1);
    share(&r, shared, S1, S2);
    assert_ok(tally_free(r.pool, shared));
    assert_ok(tally_free(r.pool, written_block(&r, SIZE, S3)));

    assert_ok(tally_trim(r.pool));
    assert_is(committed_of(r.pool), 0);
    assert_at_least(rig_report(&r).host_waits, 2);
    rig_close(&r);
}

static void a_bounded_cache_releases_nothing_under_queued_work(void **state) {
    rig r = rig_open(backend_of(state), STALLED, "cache_limit:0");
    for (int step = 0; step < 4; step++)
        assert_ok(tally_free(r.pool, written_block(&r, SIZE, S1)));
    assert_is(rig_report(&r).misuses, 0);
    rig_close(&r);
}

static void destroying_a_pool_waits_for_its_pending_blocks(void **state) {
    rig r = rig_open(backend_of(state), STALLED, NULL);
    rig doomed = r;
    assert_ok(tally_pool_create(r.device, NULL, &doomed.pool));
    void *shared = written_block(&doomed, SIZE, S1);
    share(&doomed, shared, S1, S2);
    assert_ok(tally_free(doomed.pool, shared));
    assert_ok(tally_allocator_destroy(doomed.pool));
    assert_is(rig_report(&r).used_bytes, 0);
    rig_close(&r);
}

static void the_host_ignores_streams(void **state) {
    (void)state;
    rig r = rig_open(RIG_HOST, NULL, NULL);
    void *first = must_alloc_on(r.pool, SIZE, S1);
    assert_ok(tally_declare_use(r.pool, first, S2));
    assert_ok(tally_free(r.pool, first));
    void *second = must_alloc_on(r.pool, SIZE, S3);
    assert_ptr_equal(second, first);
    assert_is(stats_of(r.pool).pending.all.peak, 0);
    assert_ok(tally_free(r.pool, second));
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest streams[] = {
        ON_BOTH_SIMS(a_stream_reuses_its_own_block_without_waiting),
        ON_BOTH_SIMS(another_stream_never_races_with_a_freed_blocks_work),
        ON_BOTH_SIMS(another_streams_cache_is_taken_when_the_device_is_full),
        ON_BOTH_SIMS(a_shared_block_is_pending_until_every_reader_finishes),
        ON_BOTH_SIMS(a_declared_use_covers_work_queued_up_to_the_free),
        ON_BOTH_SIMS(declaring_the_blocks_own_stream_changes_nothing),
        ON_BOTH_SIMS(a_block_may_be_shared_with_many_streams),
        ON_BOTH_SIMS(trim_waits_for_queued_work_before_it_unmaps),
        ON_BOTH_SIMS(a_bounded_cache_releases_nothing_under_queued_work),
        ON_BOTH_SIMS(destroying_a_pool_waits_for_its_pending_blocks),
        cmocka_unit_test(the_host_ignores_streams),
    };
    return cmocka_run_group_tests(streams, NULL, NULL);
}
