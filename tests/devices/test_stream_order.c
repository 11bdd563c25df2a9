/* Reuse across streams, with real bytes. card_close fails any test in which a pattern was lost. */
#include "card_rig.h"

#define BLOCK (16 * MIB)

/* The proof that the other tests can fail. */
static void an_undeclared_use_by_another_stream_is_corrupted(void **state) {
    (void)state;
    for (int is_declared = 0; is_declared < 2; is_declared++) {
        card_open(64 * MIB, NULL);
        void *block = alloc_on(card.s1, BLOCK);
        queue_write(card.s1, block, BLOCK, 1);
        finish(card.s1);
        queue_check(card.s2, block, BLOCK, 1);
        if (is_declared)
            assert_ok(tally_declare_use(card.pool, block, card.s2));
        assert_ok(tally_free(card.pool, block));
        assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, BLOCK)));
        finish(card.s2);
        assert_is(take_corruptions(), !is_declared);
        card_close();
    }
}

static void free_under_the_default_streams_work(void) {
    void *block = alloc_on(card.s1, BLOCK);
    queue_write(card.s1, block, BLOCK, 1);
    finish(card.s1);
    queue_check(NULL, block, BLOCK, 1);
    assert_ok(tally_free(card.pool, block));
}

static void follow_default_stream_covers_an_undeclared_use_there(void **state) {
    (void)state;
    card_open(BLOCK, "follow_default_stream:True");
    free_under_the_default_streams_work();
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, BLOCK)));
    assert_ok(tally_trim(card.pool));
    free_under_the_default_streams_work(); /* for the trim in card_close */
    card_close();
}

static void reuse_on_the_same_stream_needs_no_event_and_no_wait(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    void *first = busy_block(card.s1, BLOCK);
    assert_ok(tally_free(card.pool, first));
    void *second = overwrite_new_block(card.s1, BLOCK);
    assert_ptr_equal(second, first);
    assert_ok(tally_free(card.pool, second));
    assert_is(count_of("event_records") + count_of("stream_waits") + count_of("event_waits"), 0);
    card_close();
}

static void a_declared_use_keeps_the_block_pending_until_that_stream_is_done(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    void *block = alloc_on(card.s1, BLOCK);
    queue_write(card.s2, block, BLOCK, 1);
    assert_ok(tally_declare_use(card.pool, block, card.s2));
    assert_ok(tally_free(card.pool, block));
    void *others[] = {alloc_on(card.s1, BLOCK), NULL};
    assert_is(stats_of(card.pool).pending.all.current, BLOCK);

    finish(card.s2);
    others[1] = alloc_on(card.s1, BLOCK);
    assert_ptr_equal(others[1], block);
    assert_is(count_of("event_waits"), 0);
    free_all(card.pool, others, COUNT_OF(others));
    card_close();
}

static void a_host_far_ahead_of_the_device_does_not_pile_up_memory(void **state) {
    (void)state;
    card_open(2 * GIB, NULL);
    void *event = card.standin_event_create();
    for (uint64_t step = 0; step < 100; step++) {
        void *block = alloc_on(card.s1, BLOCK);
        queue_write(card.s1, block, BLOCK, step);
        assert_is(card.standin_event_record(event, card.s1), 0);
        assert_is(card.standin_stream_wait(card.s2, event), 0);
        queue_check(card.s2, block, BLOCK, step);
        assert_is(card.standin_event_record(event, card.s2), 0);
        assert_ok(tally_free_after(card.pool, block, event));
    }
    assert_is(card.standin_event_destroy(event), 0);
    assert_at_most(stats_of(card.pool).committed.all.peak, 32 * MIB);
    assert_is(count_of("event_waits"), 0);
    assert_is(count_of("stream_waits"), 100);
    finish(card.s1);
    card_close();
}

static void a_finished_streams_cache_serves_another_stream(void **state) {
    (void)state;
    card_open(GIB, NULL);
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, 64 * MIB)));
    const int64_t allocations = count_of("allocate_calls");
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, 64 * MIB)));
    assert_is(stats_of(card.pool).committed.all.peak, 64 * MIB);
    assert_is(count_of("allocate_calls"), allocations);
    card_close();
}

static void under_pressure_a_busy_streams_cache_is_taken_by_a_device_side_wait(void **state) {
    (void)state;
    card_open(100 * MIB, NULL);
    assert_ok(tally_free(card.pool, busy_block(card.s1, 80 * MIB)));
    void *block = overwrite_new_block(card.s2, 80 * MIB);
    assert_at_least(count_of("stream_waits"), 1);
    assert_is(count_of("host_waits"), 0);
    assert_ok(tally_free(card.pool, block));
    card_close();
}

static void another_pools_busy_cache_is_waited_for(void **state) {
    (void)state;
    card_open(100 * MIB, NULL);
    assert_ok(tally_free(card.pool, busy_block(card.s1, 80 * MIB)));
    tally_allocator *other = new_pool(card.device, NULL);
    void *block = must_alloc_on(other, unpadded(80 * MIB), card.s2);
    queue_write(card.s2, block, 80 * MIB, 1);
    finish(card.s2);
    assert_at_most(committed_of(card.pool), 20 * MIB);
    assert_ok(tally_free(other, block));
    assert_ok(tally_allocator_destroy(other));
    card_close();
}

static void events_are_pooled(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    for (int step = 0; step < 200; step++) {
        void *block = alloc_on(card.s1, BLOCK);
        queue_write(card.s2, block, BLOCK, 1);
        assert_ok(tally_declare_use(card.pool, block, card.s2));
        assert_ok(tally_free(card.pool, block));
        finish(card.s2);
    }
    assert_at_least(count_of("event_records"), 200);
    assert_at_most(count_of("event_creates"), 4);
    card_close();
}

static void recycle(tally_stream stream) {
    assert_is(card.standin_stream_destroy(stream), 0);
    assert_ptr_equal(card.standin_stream_create(false), stream);
}

static void a_recycled_handle_is_safe_only_after_a_retirement_or_with_record_at_free(void **state) {
    (void)state;
    enum { NEITHER, RETIRED, RECORDED };
    for (int care = NEITHER; care <= RECORDED; care++) {
        card_open(BLOCK, care == RECORDED ? "record_at_free:True" : NULL);
        assert_ok(tally_free(card.pool, busy_block(card.s1, BLOCK)));
        assert_is(count_of("event_records"), care == RECORDED);
        if (care == RETIRED)
            assert_ok(tally_retire_stream(card.pool, card.s1));
        recycle(card.s1);
        assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, BLOCK)));
        card.standin_run_all();
        assert_is(take_corruptions(), care == NEITHER);
        card_close();
    }
}

/* The stand-in counts any use of a destroyed stream as a violation. */
static void blocks_outlive_their_retired_stream(void **state) {
    (void)state;
    card_open(2 * BLOCK, NULL);
    void *own = busy_block(card.s1, BLOCK);
    void *used = alloc_on(card.s2, BLOCK);
    assert_ok(tally_declare_use(card.pool, used, card.s1));
    queue_write(card.s1, used, BLOCK, 1);
    assert_is(card.standin_run(card.s1, 2), 0);
    queue_check(card.s1, used, BLOCK, 1);
    assert_ok(tally_retire_stream(card.pool, card.s1));
    assert_is(card.standin_stream_destroy(card.s1), 0);

    assert_ok(tally_free(card.pool, own));
    assert_ok(tally_free(card.pool, used));
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, 2 * BLOCK)));
    card_close();
}

static void with_record_at_free_a_stream_may_be_destroyed_unannounced(void **state) {
    (void)state;
    card_open(BLOCK, "record_at_free:True");
    assert_ok(tally_free(card.pool, busy_block(card.s1, BLOCK)));
    assert_is(card.standin_stream_destroy(card.s1), 0);
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, BLOCK)));
    card_close();
}

static void streams_that_come_and_go_strand_nothing(void **state) {
    (void)state;
    card_open(GIB, NULL);
    for (int i = 0; i < 50; i++) {
        tally_stream stream = card.standin_stream_create(false);
        assert_ok(tally_free(card.pool, busy_block(stream, BLOCK)));
        assert_ok(tally_retire_stream(card.pool, stream));
        assert_is(card.standin_stream_destroy(stream), 0);
        card.standin_run_all();
    }
    assert_is(stats_of(card.pool).committed.all.peak, BLOCK);
    assert_at_most(count_of("live_events"), 2);
    card_close();
}

static void *queue_a_slow_write_and_free(void *unused) {
    card.standin_use_device(0);
    void *block = alloc_on(PER_THREAD_STREAM, BLOCK);
    queue_write(PER_THREAD_STREAM, block, BLOCK, 1);
    require_ok(tally_free(card.pool, block));
    return unused;
}

static void default_streams_of_two_threads_are_told_apart(void **state) {
    (void)state;
    for (int64_t room = 1; room <= 2; room++) {
        card_open(room * BLOCK, NULL);
        run_on_another_thread(queue_a_slow_write_and_free, NULL);
        assert_is(count_of("event_records"), 1);
        void *block = alloc_on(PER_THREAD_STREAM, BLOCK);
        queue_write(PER_THREAD_STREAM, block, BLOCK, 7);
        finish(PER_THREAD_STREAM);
        card.standin_run_all();
        queue_check(PER_THREAD_STREAM, block, BLOCK, 7);
        assert_ok(tally_free(card.pool, block));
        card_close();
    }
}

static void *free_and_overwrite(void *block) {
    card.standin_use_device(0);
    require_ok(tally_free(card.pool, block));
    require_ok(tally_free(card.pool, overwrite_new_block(PER_THREAD_STREAM, BLOCK)));
    return NULL;
}

static void a_block_of_one_threads_default_stream_can_be_freed_by_another(void **state) {
    (void)state;
    card_open(BLOCK, NULL);
    run_on_another_thread(free_and_overwrite, busy_block(PER_THREAD_STREAM, BLOCK));
    card_close();
}

static void a_trim_waits_before_it_gives_memory_back(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    assert_ok(tally_free(card.pool, busy_block(card.s1, BLOCK)));
    assert_ok(tally_trim(card.pool));
    assert_is(count_of("used_bytes"), 0);
    assert_is(count_of("event_waits"), 1);
    card_close();
}

static void pinned_ranges_keep_their_bytes_through_trim_and_pressure(void **state) {
    (void)state;
    card_open(4 * BLOCK, NULL);
    void *blocks[4];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = alloc_on(card.s1, BLOCK);
    void *registered = blocks[0];
    queue_write(card.s1, registered, BLOCK, 9);
    assert_ok(tally_pin(card.pool, registered, (uint64_t)unpadded(BLOCK)));
    assert_ok(tally_free(card.pool, blocks[0]));
    assert_ok(tally_free(card.pool, blocks[2]));
    blocks[0] = blocks[2] = NULL;

    /* This would fit if the pinned extents could move. */
    void *large = NULL;
    assert_status(TALLY_ERROR_OUT_OF_MEMORY,
                  tally_alloc(card.pool, (uint64_t)unpadded(2 * BLOCK), 0, card.s1, &large));
    assert_ok(tally_trim(card.pool));
    assert_is(committed_of(card.pool), 3 * BLOCK);
    queue_check(card.s1, registered, BLOCK, 9);
    finish(card.s1);

    assert_ok(tally_unpin(card.pool, registered, (uint64_t)unpadded(BLOCK)));
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, 2 * BLOCK)));
    free_all(card.pool, blocks, COUNT_OF(blocks));
    card_close();
}

static void *use_workspace(tally_stream stream, int64_t size, uint64_t pattern) {
    void *scratch = NULL;
    assert_ok(tally_workspace_acquire(card.pool, stream, (uint64_t)unpadded(size), &scratch));
    queue_write(stream, scratch, size, pattern);
    finish(stream);
    queue_check(stream, scratch, size, pattern);
    assert_ok(tally_workspace_release(card.pool, stream));
    return scratch;
}

static void each_stream_has_one_workspace_that_only_grows(void **state) {
    (void)state;
    card_open(GIB, NULL);
    void *first = use_workspace(card.s1, BLOCK, 1);
    assert_false(ranges_overlap(first, BLOCK, use_workspace(card.s2, BLOCK, 2), BLOCK));
    const int64_t calls = count_of("calls");
    assert_ptr_equal(use_workspace(card.s1, MIB, 3), first);
    assert_ptr_equal(use_workspace(card.s1, BLOCK, 4), first);
    assert_is(count_of("calls"), calls);
    assert_is(stats_of(card.pool).allocated.all.current, 2 * BLOCK);

    assert_ok(tally_trim(card.pool));
    assert_is(stats_of(card.pool).allocated.all.current, 0);
    assert_is(committed_of(card.pool), 0);
    card_close();
}

static void a_workspace_grows_safely_under_running_work(void **state) {
    (void)state;
    for (int64_t capacity = 3 * BLOCK; capacity <= 6 * BLOCK; capacity *= 2) {
        card_open(capacity, NULL);
        use_workspace(card.s1, BLOCK, 1);
        void *scratch = NULL;
        assert_ok(
            tally_workspace_acquire(card.pool, card.s1, (uint64_t)unpadded(2 * BLOCK), &scratch));
        assert_is(stats_of(card.pool).allocated.all.current, 2 * BLOCK);
        assert_is(count_of("host_waits"), 0);
        assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, BLOCK)));
        queue_write(card.s1, scratch, 2 * BLOCK, 2);
        assert_ok(tally_workspace_release(card.pool, card.s1));
        card_close();
    }
}

static void a_held_workspace_survives_a_trim(void **state) {
    (void)state;
    card_open(GIB, NULL);
    void *scratch = NULL;
    assert_ok(tally_workspace_acquire(card.pool, card.s1, (uint64_t)unpadded(BLOCK), &scratch));
    assert_ok(tally_trim(card.pool));
    assert_is(committed_of(card.pool), BLOCK);
    queue_write(card.s1, scratch, BLOCK, 1);
    assert_ok(tally_workspace_release(card.pool, card.s1));
    card_close();
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        ON_EACH_CARD(an_undeclared_use_by_another_stream_is_corrupted),
        ON_EACH_CARD(follow_default_stream_covers_an_undeclared_use_there),
        ON_EACH_CARD(reuse_on_the_same_stream_needs_no_event_and_no_wait),
        ON_EACH_CARD(a_declared_use_keeps_the_block_pending_until_that_stream_is_done),
        ON_EACH_CARD(a_host_far_ahead_of_the_device_does_not_pile_up_memory),
        ON_EACH_CARD(a_finished_streams_cache_serves_another_stream),
        ON_EACH_CARD(under_pressure_a_busy_streams_cache_is_taken_by_a_device_side_wait),
        ON_EACH_CARD(another_pools_busy_cache_is_waited_for),
        ON_EACH_CARD(events_are_pooled),
        ON_EACH_CARD(a_recycled_handle_is_safe_only_after_a_retirement_or_with_record_at_free),
        ON_EACH_CARD(blocks_outlive_their_retired_stream),
        ON_EACH_CARD(with_record_at_free_a_stream_may_be_destroyed_unannounced),
        ON_EACH_CARD(streams_that_come_and_go_strand_nothing),
        ON_PER_THREAD_CARDS(default_streams_of_two_threads_are_told_apart),
        ON_PER_THREAD_CARDS(a_block_of_one_threads_default_stream_can_be_freed_by_another),
        ON_EACH_CARD(a_trim_waits_before_it_gives_memory_back),
        ON_EACH_CARD(pinned_ranges_keep_their_bytes_through_trim_and_pressure),
        ON_EACH_CARD(each_stream_has_one_workspace_that_only_grows),
        ON_EACH_CARD(a_workspace_grows_safely_under_running_work),
        ON_EACH_CARD(a_held_workspace_survives_a_trim),
    };
    return run_apart(tests, argv);
}
