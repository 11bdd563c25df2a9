/* Graph capture and private pools. A call that ruins a capture makes its end fail. */
#include "card_rig.h"

#define BLOCK (16 * MIB)

static tally_private_pool new_private_pool(void) {
    tally_private_pool pool = 0;
    assert_ok(tally_private_pool_create(card.pool, &pool));
    return pool;
}

static void begin_unannounced(tally_stream stream) {
    assert_is(card.standin_begin_capture(stream, STANDIN_CAPTURE_GLOBAL), 0);
}

static void *end_unannounced(tally_stream stream) {
    void *graph = NULL;
    assert_is(card.standin_end_capture(stream, &graph), 0);
    return graph;
}

static void begin(tally_private_pool pool) {
    assert_ok(tally_private_pool_enter(card.pool, pool, card.s1, TALLY_ENTER_TO_CAPTURE));
    begin_unannounced(card.s1);
}

static void *end(void) {
    void *graph = end_unannounced(card.s1);
    assert_ok(tally_private_pool_leave(card.pool, card.s1));
    return graph;
}

/* A temporary that lives only inside the graph. */
static void *use_a_temporary(uint64_t pattern) {
    void *block = alloc_on(card.s1, BLOCK);
    queue_write(card.s1, block, BLOCK, pattern);
    queue_check(card.s1, block, BLOCK, pattern);
    assert_ok(tally_free(card.pool, block));
    return block;
}

static int64_t calls_that_a_capture_forbids(void) {
    return count_of("free_calls") + count_of("event_waits") + count_of("event_queries");
}

static tally_private_pool private_pool_of(const void *block) {
    tally_location location = TALLY_INIT(tally_location);
    assert_ok(tally_locate(card.pool, block, &location));
    return location.private_pool;
}

static void a_graphs_memory_keeps_its_addresses_and_serves_nothing_else(void **state) {
    (void)state;
    card_open(3 * BLOCK, NULL);
    const tally_private_pool pool = new_private_pool();
    begin(pool);
    void *temporary = use_a_temporary(1);
    assert_ptr_equal(use_a_temporary(2), temporary);
    void *graph = end();

    assert_ok(tally_trim(card.pool));
    assert_is(committed_of(card.pool), BLOCK);
    void *other = NULL;
    assert_status(TALLY_ERROR_OUT_OF_MEMORY,
                  tally_alloc(card.pool, (uint64_t)unpadded(3 * BLOCK), 0, card.s2, &other));
    other = alloc_on(card.s1, 2 * BLOCK);
    queue_write(card.s1, other, 2 * BLOCK, 3);
    for (int launch = 0; launch < 3; launch++)
        assert_is(card.standin_launch_graph(graph, card.s1), 0);
    queue_check(card.s1, other, 2 * BLOCK, 3);

    assert_ok(tally_free(card.pool, other));
    assert_ok(tally_private_pool_release(card.pool, pool));
    card_close();
}

static void a_private_pool_lasts_until_its_last_reference(void **state) {
    (void)state;
    card_open(GIB, NULL);
    const tally_private_pool pool = new_private_pool();
    begin(pool);
    void *temporary = use_a_temporary(1);
    end();
    assert_ok(tally_private_pool_retain(card.pool, pool));
    begin(pool);
    assert_ptr_equal(use_a_temporary(2), temporary);
    void *second_graph = end();

    assert_ok(tally_private_pool_release(card.pool, pool));
    assert_ok(tally_trim(card.pool));
    assert_is(committed_of(card.pool), BLOCK);
    assert_is(card.standin_launch_graph(second_graph, card.s1), 0);
    assert_ok(tally_private_pool_release(card.pool, pool));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_private_pool_release(card.pool, pool));
    card_close();
}

static void a_released_pool_serves_another_stream_only_behind_the_last_launch(void **state) {
    (void)state;
    card_open(BLOCK, NULL);
    const tally_private_pool pool = new_private_pool();
    begin(pool);
    use_a_temporary(1);
    assert_is(card.standin_launch_graph(end(), card.s1), 0);
    assert_is(card.standin_run(card.s1, 1), 0);
    assert_ok(tally_private_pool_release(card.pool, pool));
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s2, BLOCK)));
    card_close();
}

static void running_out_of_memory_during_a_capture_frees_and_waits_for_nothing(void **state) {
    (void)state;
    /* More than the device, and more than is free beside the cache. */
    const int64_t sizes[] = {128 * MIB, 48 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        card_open(64 * MIB, NULL);
        assert_ok(tally_free(card.pool, busy_block(card.s2, 32 * MIB)));
        const tally_private_pool pool = new_private_pool();
        begin(pool);
        const int64_t calls = calls_that_a_capture_forbids();
        void *block = NULL;
        assert_status(TALLY_ERROR_OUT_OF_MEMORY,
                      tally_alloc(card.pool, (uint64_t)sizes[i], 0, card.s1, &block));
        assert_is(calls_that_a_capture_forbids(), calls);
        end();
        assert_ok(tally_private_pool_release(card.pool, pool));
        card_close();
    }
}

static void *trim_and_allocate(void *other_pool) {
    void *block = NULL;
    require_ok(tally_trim(other_pool));
    require_ok(tally_alloc(other_pool, 2 * BLOCK, 0, card.s2, &block));
    require_ok(tally_free(other_pool, block));
    return NULL;
}

static void other_threads_and_pools_do_not_disturb_a_capture(void **state) {
    (void)state;
    card_open(GIB, NULL);
    tally_allocator *other = new_pool(card.device, "cache_limit:20MiB");
    assert_ok(tally_free(other, must_alloc_on(other, BLOCK, card.s2)));
    const tally_private_pool pool = new_private_pool();
    begin(pool);
    const int64_t calls = calls_that_a_capture_forbids();
    run_on_another_thread(trim_and_allocate, other);
    assert_is(calls_that_a_capture_forbids(), calls);
    end();
    assert_ok(tally_private_pool_release(card.pool, pool));
    assert_ok(tally_allocator_destroy(other));
    card_close();
}

static void a_trim_inside_a_private_pool_releases_only_the_default_cache(void **state) {
    (void)state;
    card_open(GIB, NULL);
    assert_ok(tally_free(card.pool, alloc_on(card.s1, 2 * BLOCK)));
    const tally_private_pool pool = new_private_pool();
    assert_ok(tally_private_pool_enter(card.pool, pool, card.s1, 0));
    void *blocks[3] = {alloc_on(card.s1, BLOCK)};
    assert_ok(tally_trim(card.pool));
    /* A segment cannot be cut, so the private pool has taken it whole. */
    assert_is(committed_of(card.pool), card.setup->has_virtual_memory ? BLOCK : 2 * BLOCK);
    blocks[1] = alloc_on(card.s1, BLOCK);
    assert_is(committed_of(card.pool), 2 * BLOCK);
    assert_ok(tally_private_pool_leave(card.pool, card.s1));
    blocks[2] = alloc_on(card.s1, BLOCK);

    assert_int_equal(private_pool_of(blocks[0]), pool);
    assert_int_equal(private_pool_of(blocks[1]), pool);
    assert_int_equal(private_pool_of(blocks[2]), 0);
    free_all(card.pool, blocks, COUNT_OF(blocks));
    assert_ok(tally_private_pool_release(card.pool, pool));
    card_close();
}

static void no_event_is_recorded_on_a_capturing_stream(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        const bool is_announced = variant & 1;
        card_open(GIB, variant & 2 ? "record_at_free:True" : NULL);
        void *blocks[] = {alloc_on(card.s2, BLOCK), busy_block(card.s1, BLOCK), NULL};
        assert_ok(tally_declare_use(card.pool, blocks[0], card.s1));
        const tally_private_pool pool = new_private_pool();
        is_announced ? begin(pool) : begin_unannounced(card.s1);
        free_all(card.pool, blocks, COUNT_OF(blocks));
        blocks[0] = overwrite_new_block(card.s2, BLOCK);
        blocks[1] = overwrite_new_block(card.s2, BLOCK);
        assert_status(TALLY_ERROR_IN_USE, tally_retire_stream(card.pool, card.s1));
        is_announced ? end() : end_unannounced(card.s1);
        assert_is(count_of("captured_records"), 0);
        free_all(card.pool, blocks, COUNT_OF(blocks));
        assert_ok(tally_private_pool_release(card.pool, pool));
        card_close();
    }
}

static void the_default_stream_is_left_alone_while_a_blocking_stream_captures(void **state) {
    (void)state;
    card_open(GIB, "record_at_free:True");
    void *block = busy_block(NULL, BLOCK);
    tally_stream blocking = card.standin_stream_create(true);
    begin_unannounced(blocking);
    assert_ok(tally_free(card.pool, block));
    end_unannounced(blocking);
    card_close();
}

static void a_stream_that_joins_a_capture_may_use_its_blocks(void **state) {
    (void)state;
    card_open(GIB, NULL);
    void *event = card.standin_event_create();
    const tally_private_pool pool = new_private_pool();
    begin(pool);
    void *shared = alloc_on(card.s1, BLOCK);
    queue_write(card.s1, shared, BLOCK, 1);
    assert_is(card.standin_event_record(event, card.s1), 0);
    assert_is(card.standin_stream_wait(card.s2, event), 0);
    queue_check(card.s2, shared, BLOCK, 1);
    assert_ok(tally_declare_use(card.pool, shared, card.s2));
    assert_ok(tally_free(card.pool, shared));
    assert_false(ranges_overlap(use_a_temporary(2), BLOCK, shared, BLOCK));
    assert_is(card.standin_event_record(event, card.s2), 0);
    assert_is(card.standin_stream_wait(card.s1, event), 0);
    card.own_captured_records = 2;
    assert_is(card.standin_launch_graph(end(), card.s1), 0);

    assert_is(card.standin_event_destroy(event), 0);
    assert_ok(tally_private_pool_release(card.pool, pool));
    card_close();
}

static void a_workspace_in_a_graph_stays_when_the_streams_own_one_grows(void **state) {
    (void)state;
    card_open(GIB, NULL);
    void *scratch = NULL;
    assert_ok(tally_workspace_acquire(card.pool, card.s1, BLOCK, &scratch));
    assert_ok(tally_workspace_release(card.pool, card.s1));
    const tally_private_pool pool = new_private_pool();
    begin(pool);
    assert_ok(tally_workspace_acquire(card.pool, card.s1, BLOCK, &scratch));
    queue_write(card.s1, scratch, BLOCK, 1);
    assert_ok(tally_workspace_release(card.pool, card.s1));
    void *graph = end();

    assert_ok(tally_workspace_acquire(card.pool, card.s1, 2 * BLOCK, &scratch));
    assert_ok(tally_trim(card.pool));
    queue_write(card.s1, scratch, 2 * BLOCK, 2);
    assert_is(card.standin_launch_graph(graph, card.s1), 0);
    queue_check(card.s1, scratch, 2 * BLOCK, 2);
    assert_ok(tally_workspace_release(card.pool, card.s1));
    assert_ok(tally_private_pool_release(card.pool, pool));
    card_close();
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        ON_EACH_CARD(a_graphs_memory_keeps_its_addresses_and_serves_nothing_else),
        ON_EACH_CARD(a_private_pool_lasts_until_its_last_reference),
        ON_EACH_CARD(a_released_pool_serves_another_stream_only_behind_the_last_launch),
        ON_EACH_CARD(running_out_of_memory_during_a_capture_frees_and_waits_for_nothing),
        ON_EACH_CARD(other_threads_and_pools_do_not_disturb_a_capture),
        ON_EACH_CARD(a_trim_inside_a_private_pool_releases_only_the_default_cache),
        ON_EACH_CARD(no_event_is_recorded_on_a_capturing_stream),
        ON_PER_THREAD_CARDS(the_default_stream_is_left_alone_while_a_blocking_stream_captures),
        ON_EACH_CARD(a_stream_that_joins_a_capture_may_use_its_blocks),
        ON_EACH_CARD(a_workspace_in_a_graph_stays_when_the_streams_own_one_grows),
    };
    return run_apart(tests, argv);
}
