/* Idle extents serve a request that no free range fits. */
#include "support/random.h"
#include "support/rig.h"

#include <tallyheap/streams.h>

#define QUARTER (16 * MIB)
#define TIGHT "capacity:64MiB,lag:1000"

static const char *const sims_with_virtual_memory[] = {TIGHT, TIGHT ",aliasing:False"};

/* Fills 64 MiB with four blocks under running work, and frees the first and the third. */
static void make_two_holes(const rig *r, void *blocks[4], tally_stream stream) {
    for (size_t i = 0; i < 4; i++) {
        blocks[i] = must_alloc_on(r->pool, QUARTER, stream);
        rig_write(r, stream, blocks[i], QUARTER);
    }
    free_all(r->pool, &blocks[0], 1);
    free_all(r->pool, &blocks[2], 1);
}

static void check_survivors(const rig *r, void *const blocks[4], tally_stream stream) {
    rig_write(r, stream, blocks[1], QUARTER);
    rig_write(r, stream, blocks[3], QUARTER);
    rig_verify(r);
}

static void two_holes_serve_one_request_and_live_blocks_stay(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(sims_with_virtual_memory); i++) {
        rig r = rig_open(RIG_SIM, sims_with_virtual_memory[i], NULL);
        void *blocks[4];
        make_two_holes(&r, blocks, NULL);
        blocks[0] = must_alloc(r.pool, 2 * QUARTER);
        rig_write(&r, NULL, blocks[0], 2 * QUARTER);
        check_survivors(&r, blocks, NULL);
        assert_is(committed_of(r.pool), 64 * MIB);
        assert_is(stats_of(r.pool).num_driver_frees, 0);
        assert_is(rig_report(&r).host_waits, i == 1); /* only a move has to wait */
        free_all(r.pool, blocks, 4);
        rig_close(&r);
    }
}

static void without_virtual_memory_two_holes_are_fragmentation(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM_PLAIN, TIGHT, NULL);
    warm_cache(r.pool, 64 * MIB);
    void *blocks[4];
    make_two_holes(&r, blocks, NULL);
    const tally_oom oom = expect_oom(r.pool, 2 * QUARTER, NULL, TALLY_OOM_FRAGMENTED);
    assert_is(oom.cached_bytes, 2 * QUARTER);
    assert_is(oom.largest_free_bytes, QUARTER);
    free_all(r.pool, blocks, 4);
    rig_close(&r);
}

static int64_t committed_after_joining_holes(const char *pool_options) {
    rig r = rig_open(RIG_SIM, "lag:1000", pool_options);
    void *blocks[4];
    make_two_holes(&r, blocks, NULL);
    blocks[0] = must_alloc(r.pool, 2 * QUARTER);
    const int64_t committed = committed_of(r.pool);
    free_all(r.pool, blocks, 4);
    rig_close(&r);
    return committed;
}

static void holes_are_used_before_growing_unless_told_otherwise(void **state) {
    (void)state;
    assert_is(committed_after_joining_holes(NULL), 64 * MIB);
    assert_is(committed_after_joining_holes("stitch:False"), 96 * MIB);
}

static void another_streams_holes_come_behind_a_device_wait(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, TIGHT, NULL);
    void *blocks[4];
    make_two_holes(&r, blocks, S1);
    for (int round = 0; round < 3; round++) {
        void *joined = must_alloc_on(r.pool, 2 * QUARTER, S2);
        rig_write(&r, S2, joined, 2 * QUARTER);
        assert_ok(tally_free(r.pool, joined));
        void *back = must_alloc_on(r.pool, QUARTER, S1);
        rig_write(&r, S1, back, QUARTER);
        assert_ok(tally_free(r.pool, back));
    }
    assert_is(rig_report(&r).host_waits, 0);
    assert_at_least(rig_report(&r).device_waits, 6);
    free_all(r.pool, blocks, 4);
    rig_close(&r);
}

static void an_old_address_is_not_reused_while_its_extent_serves_another(void **state) {
    (void)state;
    static const char *const options[] = {NULL, "host_wait:False"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig r = rig_open(RIG_SIM, "lag:1000", options[i]);
        void *blocks[4];
        make_two_holes(&r, blocks, NULL);
        blocks[0] = must_alloc(r.pool, 2 * QUARTER);
        blocks[2] = must_alloc(r.pool, QUARTER);
        assert_is(committed_of(r.pool), 80 * MIB);
        assert_is(rig_report(&r).host_waits + rig_report(&r).unmap_calls, 0);
        /* The device would call this a race if the two blocks had bytes in common. */
        assert_ok(tally_sim_order(r.device, S1, NULL));
        rig_write(&r, NULL, blocks[0], 2 * QUARTER);
        rig_write(&r, S1, blocks[2], QUARTER);
        assert_ok(tally_sim_finish(r.device, S1));
        free_all(r.pool, blocks, 4);
        rig_close(&r);
    }
}

static void pinned_and_private_memory_is_left_alone(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, TIGHT, NULL);
    tally_private_pool graph = 0;
    assert_ok(tally_private_pool_create(r.pool, &graph));
    assert_ok(tally_private_pool_enter(r.pool, graph, NULL, 0));
    void *captured = must_alloc(r.pool, QUARTER);
    assert_ok(tally_free(r.pool, captured));
    assert_ok(tally_private_pool_leave(r.pool, NULL));
    void *pinned = must_alloc(r.pool, QUARTER);
    void *fence = must_alloc(r.pool, QUARTER);
    assert_ok(tally_pin(r.pool, pinned, QUARTER));
    assert_ok(tally_free(r.pool, pinned));

    expect_oom(r.pool, 2 * QUARTER, NULL, TALLY_OOM_FRAGMENTED);
    rig_write(&r, NULL, captured, QUARTER);
    rig_write(&r, NULL, pinned, QUARTER);
    assert_ok(tally_unpin(r.pool, pinned, QUARTER));
    assert_ok(tally_private_pool_release(r.pool, graph));
    warm_cache(r.pool, 3 * QUARTER);
    assert_ok(tally_free(r.pool, fence));
    rig_close(&r);
}

/* Returns whether the failing call was reached. */
static bool join_holes_failing(const char *sim, uint64_t nth, uint64_t count,
                               tally_status failure) {
    rig r = rig_open(RIG_SIM, sim, NULL);
    void *blocks[4];
    make_two_holes(&r, blocks, NULL);
    assert_ok(tally_sim_fail(r.device, nth, count, failure));
    static const int64_t sizes[] = {2 * QUARTER, QUARTER, 24 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        if (tally_alloc(r.pool, (uint64_t)sizes[i], 0, NULL, &blocks[0]) == TALLY_OK)
            rig_write(&r, NULL, blocks[0], sizes[i]);
        else
            assert_at_least(rig_report(&r).injected_failures, 1);
        check_survivors(&r, blocks, NULL);
        free_all(r.pool, blocks, 1);
    }
    (void)tally_trim(r.pool);
    check_survivors(&r, blocks, NULL);
    assert_ok(tally_sim_fail(r.device, 0, 0, TALLY_OK));
    blocks[0] = must_alloc(r.pool, 2 * QUARTER);
    rig_write(&r, NULL, blocks[0], 2 * QUARTER);
    const bool was_reached = rig_report(&r).injected_failures > 0;
    free_all(r.pool, blocks, 4);
    rig_close(&r);
    return was_reached;
}

static void any_driver_call_may_fail_while_stitching(void **state) {
    (void)state;
    static const tally_status failures[] = {TALLY_ERROR_DRIVER, TALLY_ERROR_OUT_OF_MEMORY};
    static const uint64_t counts[] = {1, 2, UINT64_MAX};
    for (size_t sim = 0; sim < COUNT_OF(sims_with_virtual_memory); sim++) {
        for (size_t i = 0; i < COUNT_OF(failures) * COUNT_OF(counts); i++) {
            uint64_t nth = 1;
            while (join_holes_failing(sims_with_virtual_memory[sim], nth, counts[i / 2],
                                      failures[i % 2]))
                nth++;
            assert_at_least((int64_t)nth, 32);
        }
    }
}

enum { SLOTS = 16 };

/* Replaces random blocks. Returns a digest of the addresses. */
static uint64_t churn(const rig *r, void *blocks[SLOTS], uint64_t *random, int steps) {
    uint64_t digest = 0;
    for (int step = 0; step < steps; step++) {
        const uint64_t slot = random_below(random, SLOTS);
        const int64_t size = 2 * MIB + (int64_t)random_below(random, 14 * MIB);
        assert_ok(tally_free(r->pool, blocks[slot]));
        blocks[slot] = must_alloc_on(r->pool, size, stream_number(slot % 2));
        rig_write(r, stream_number(slot % 2), blocks[slot], size);
        digest = digest * 31 + (uintptr_t)blocks[slot];
    }
    return digest;
}

static void expect_to_settle(const char *options, int warm_pass) {
    for (uint64_t seed = 1; seed <= 20; seed++) {
        rig r = rig_open(RIG_SIM, "lag:8", options);
        void *blocks[SLOTS] = {0};
        uint64_t warm_digest = 0;
        int64_t calls_when_warm = 0;
        for (int pass = 1; pass <= 30; pass++) {
            uint64_t random = seed;
            const uint64_t digest = churn(&r, blocks, &random, 200);
            free_all(r.pool, blocks, SLOTS);
            warm_digest = pass <= warm_pass ? digest : warm_digest;
            calls_when_warm = pass == warm_pass ? rig_report(&r).driver_calls : calls_when_warm;
            assert_true(digest == warm_digest);
        }
        assert_at_least(rig_report(&r).map_calls, rig_report(&r).create_calls + 1);
        assert_is(rig_report(&r).driver_calls, calls_when_warm);
        assert_is(rig_report(&r).host_waits + rig_report(&r).unmap_calls, 0);
        rig_close(&r);
    }
}

static void a_repeated_step_settles_on_the_same_addresses(void **state) {
    (void)state;
    expect_to_settle("undeclared_uses:True", 1);
    expect_to_settle(NULL, 20); /* extents pass between the streams as their work finishes */
}

static void old_mappings_stay_bounded_over_a_million_changing_steps(void **state) {
    (void)state;
    const int64_t capacity = 272 * MIB; /* the most that can be live, and its edges */
    rig r = rig_open(RIG_SIM, "capacity:272MiB,lag:8", NULL);
    void *blocks[SLOTS] = {0};
    uint64_t random = 1;
    for (int round = 0; round < 100; round++) {
        (void)churn(&r, blocks, &random, 10000);
        const tally_sim_report report = rig_report(&r);
        assert_at_most(report.map_calls - report.unmap_calls, 33 * capacity / PAGE);
        assert_at_most(report.reserved_bytes, 48 * capacity);
        rig_verify(&r);
    }
    assert_at_least(rig_report(&r).unmap_calls, 1);
    free_all(r.pool, blocks, SLOTS);
    rig_close(&r);
}

static void work_that_never_repeats_ends_up_on_the_warm_path(void **state) {
    (void)state;
    static const char *const options[] = {NULL, "undeclared_uses:True"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        rig r = rig_open(RIG_SIM, "lag:50", options[i]);
        void *blocks[200] = {0};
        uint64_t random = 1;
        int64_t calls_at_half_time = 0;
        for (int step = 0; step < 200000; step++) {
            void **slot = &blocks[random_below(&random, COUNT_OF(blocks))];
            const int64_t size = MIB + random_size(&random, 27);
            assert_ok(tally_free(r.pool, *slot));
            rig_write(&r, NULL, *slot = must_alloc(r.pool, size), size);
            calls_at_half_time = step == 100000 ? rig_report(&r).driver_calls : calls_at_half_time;
            if (step % 1000 == 0)
                rig_verify(&r);
        }
        assert_at_most(rig_report(&r).driver_calls - calls_at_half_time, calls_at_half_time / 20);
        assert_is(rig_report(&r).host_waits + rig_report(&r).unmap_calls, 0);
        assert_at_most(committed_of(r.pool), stats_of(r.pool).requested.all.peak * 14 / 10);
        free_all(r.pool, blocks, COUNT_OF(blocks));
        rig_close(&r);
    }
}

/* Each block is copied into a longer one, as a cache of keys is for each token. */
static void a_growing_cache_stays_dense_and_repeats_in_silence(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "lag:50", "undeclared_uses:True");
    void *layers[12] = {0};
    int64_t cold_calls = 0;
    for (int pass = 0; pass < 3; pass++) {
        for (int64_t size = 20 * MIB; size < 70 * MIB; size += 700 * KIB) {
            for (size_t i = 0; i < COUNT_OF(layers); i++) {
                void *longer = must_alloc(r.pool, size);
                assert_ok(tally_free(r.pool, layers[i]));
                layers[i] = longer;
            }
        }
        free_all(r.pool, layers, COUNT_OF(layers));
        cold_calls = pass == 0 ? rig_report(&r).driver_calls : cold_calls;
    }
    assert_is(rig_report(&r).driver_calls, cold_calls);
    assert_at_most(committed_of(r.pool), stats_of(r.pool).requested.all.peak * 105 / 100);
    rig_close(&r);
}

static void streams_that_never_repeat_keep_their_memory_and_fall_quiet(void **state) {
    (void)state;
    enum { STREAMS = 16, BLOCKS = 160, STEPS = 200000 };
    rig r = rig_open(RIG_SIM, "lag:20", NULL);
    void *blocks[BLOCKS] = {0};
    uint64_t random = 1;
    tally_sim_report early = {0}, late = {0};
    for (int step = 0; step < STEPS; step++) {
        const uint64_t slot = random_below(&random, BLOCKS);
        tally_stream stream = stream_number(1 + slot % STREAMS);
        const int64_t size = MIB + random_size(&random, 27);
        assert_ok(tally_free(r.pool, blocks[slot]));
        rig_write(&r, stream, blocks[slot] = must_alloc_on(r.pool, size, stream), size);
        early = step == STEPS / 10 ? rig_report(&r) : early;
        late = step == STEPS - STEPS / 10 ? rig_report(&r) : late;
    }
    assert_at_most(rig_report(&r).driver_calls - late.driver_calls, early.driver_calls / 20);
    assert_is(rig_report(&r).release_calls, early.release_calls);
    assert_is(rig_report(&r).host_waits, 0);
    free_all(r.pool, blocks, BLOCKS);
    rig_close(&r);
}

static void one_large_block_does_not_spoil_what_fits_later(void **state) {
    (void)state;
    enum { COUNT = 1792 };
    static void *blocks[COUNT];
    rig r = rig_open(RIG_SIM, "capacity:80GiB", "undeclared_uses:True");
    warm_cache(r.pool, 70 * GIB);
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = must_alloc(r.pool, 40 * MIB);
    for (size_t i = 0; i < COUNT; i += 2)
        free_all(r.pool, &blocks[i], 1);
    for (size_t i = 0; i < COUNT; i += 4)
        blocks[i] = must_alloc(r.pool, 80 * MIB);
    free_all(r.pool, blocks, COUNT);
    rig_close(&r);
}

/* The second round of holes comes after the list of idle extents has been used up. */
static void holes_are_found_whenever_they_were_made(void **state) {
    (void)state;
    enum { COUNT = 400 };
    static void *blocks[COUNT];
    rig r = rig_open(RIG_SIM, "capacity:2GiB", "undeclared_uses:True");
    for (size_t i = 0; i < COUNT; i++)
        blocks[i] = must_alloc(r.pool, PAGE);
    for (size_t round = 0; round < 2; round++) {
        for (size_t i = 2 * round; i < COUNT; i += 4)
            free_all(r.pool, &blocks[i], 1);
        for (size_t i = 2 * round; i < COUNT; i += 8)
            blocks[i] = must_alloc(r.pool, 2 * PAGE);
        assert_at_most(committed_of(r.pool), COUNT * PAGE * 101 / 100);
        rig_verify(&r);
    }
    free_all(r.pool, blocks, COUNT);
    rig_close(&r);
}

static void when_memory_is_short_a_range_that_has_some_comes_first(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, TIGHT, NULL);
    void *blocks[4];
    make_two_holes(&r, blocks, NULL);
    expect_oom(r.pool, 3 * QUARTER, NULL, TALLY_OOM_FULL);
    warm_cache(r.pool, 2 * QUARTER);
    const int64_t calls = rig_report(&r).driver_calls;
    warm_cache(r.pool, QUARTER);
    assert_is(rig_report(&r).driver_calls, calls);
    free_all(r.pool, blocks, 4);
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest stitching[] = {
        cmocka_unit_test(two_holes_serve_one_request_and_live_blocks_stay),
        cmocka_unit_test(without_virtual_memory_two_holes_are_fragmentation),
        cmocka_unit_test(holes_are_used_before_growing_unless_told_otherwise),
        cmocka_unit_test(another_streams_holes_come_behind_a_device_wait),
        cmocka_unit_test(an_old_address_is_not_reused_while_its_extent_serves_another),
        cmocka_unit_test(pinned_and_private_memory_is_left_alone),
        cmocka_unit_test(when_memory_is_short_a_range_that_has_some_comes_first),
        cmocka_unit_test(any_driver_call_may_fail_while_stitching),
        cmocka_unit_test(a_repeated_step_settles_on_the_same_addresses),
        cmocka_unit_test(work_that_never_repeats_ends_up_on_the_warm_path),
        cmocka_unit_test(a_growing_cache_stays_dense_and_repeats_in_silence),
        cmocka_unit_test(streams_that_never_repeat_keep_their_memory_and_fall_quiet),
        cmocka_unit_test(one_large_block_does_not_spoil_what_fits_later),
        cmocka_unit_test(holes_are_found_whenever_they_were_made),
        cmocka_unit_test(old_mappings_stay_bounded_over_a_million_changing_steps),
    };
    return cmocka_run_group_tests(stitching, NULL, NULL);
}
