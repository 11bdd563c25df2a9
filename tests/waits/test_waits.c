/* While one thread waits for the device, the others go on. Each test hangs if they cannot, since
 * the awaited work ends only after they have finished. */
#include "threaded_device.h"

#include <pthread.h>
#include <tallyheap/heap.h>
#include <tallyheap/streams.h>
#include <tallyheap/totals.h>

#define HALF (32 * MIB)
#define BYSTANDER stream_number(4)

static threaded device;
static void *bystanders[3];

/* A device with room for one HALF but not two, and a cache for a stream that does nothing. */
static void open_device(void **state) {
    device = threaded_open(*state, 60 * MIB);
    for (size_t i = 0; i < COUNT_OF(bystanders); i++)
        bystanders[i] = must_alloc_on(device.pool, 4 * KIB, BYSTANDER);
}

static void close_device(void) {
    free_all(device.pool, bystanders, COUNT_OF(bystanders));
    threaded_close(&device);
}

static void free_under_held_work(tally_allocator *pool, tally_stream stream, tally_stream user,
                                 int64_t size) {
    void *block = must_alloc_on(pool, size, stream);
    threaded_hold(user);
    threaded_write(user, block, size, 1);
    threaded_check(user, block, size, 1);
    assert_ok(tally_declare_use(pool, block, user));
    assert_ok(tally_free(pool, block));
}

static void count_piece(void *bytes, const tally_piece *piece) {
    *(int64_t *)bytes += (int64_t)piece->size;
}

static void use_the_pool(void *slot) {
    void *block = NULL;
    int64_t walked = 0;
    tally_stats stats = TALLY_INIT(tally_stats);
    tally_totals totals = TALLY_INIT(tally_totals);
    require_ok(tally_alloc(device.pool, 4 * KIB, 0, BYSTANDER, &block));
    require_ok(tally_free(device.pool, block));
    require_ok(tally_default_free(*(void **)slot));
    *(void **)slot = NULL;
    require_ok(tally_get_stats(device.pool, &stats));
    require_ok(tally_get_totals(device.device, &totals));
    require_ok(tally_declare_external(device.device, "other", 0));
    require_ok(tally_heap_walk(device.pool, 0, count_piece, &walked));
    require_ok(tally_verify(device.pool));
    require(walked > 0 && stats.committed.all.current > 0);
}

/* Runs `call` on another thread, where it must wait for S1. Before S1 may go on, this thread and a
 * host callback use the pool. */
static void while_it_waits(void *(*call)(void *), void *argument) {
    pthread_t thread;
    assert_is(pthread_create(&thread, NULL, call, argument), 0);
    threaded_await_blocked_host();
    use_the_pool(&bystanders[0]);
    threaded_queue(BYSTANDER, use_the_pool, &bystanders[1]);
    threaded_finish(BYSTANDER);
    threaded_let_go(S1);
    pthread_join(thread, NULL);
}

static void *take_half(void *pool) {
    void *block = NULL;
    require_ok(tally_alloc(pool, HALF, 0, S2, &block));
    threaded_write(S2, block, HALF, 2);
    require_ok(tally_free(pool, block));
    return NULL;
}

static void *trim(void *pool) {
    require_ok(tally_trim(pool));
    return NULL;
}

static void *lower_the_limit(void *pool) {
    require_ok(tally_configure(pool, "limit:8MiB"));
    return NULL;
}

static void *destroy(void *pool) {
    require_ok(tally_allocator_destroy(pool));
    return NULL;
}

static void *commit_and_release_an_arena(void *unused) {
    uint64_t address = 0;
    require_ok(tally_arena_commit(device.device, "weights", HALF, &address));
    require_ok(tally_arena_release(device.device, "weights", S2));
    return unused;
}

static void others_go_on_while_a_short_request_waits(void **state) {
    open_device(state);
    free_under_held_work(device.pool, S2, S1, HALF);
    while_it_waits(take_half, device.pool);
    close_device();
}

static void others_go_on_while_memory_goes_back(void **state) {
    static void *(*const calls[])(void *) = {trim, lower_the_limit, commit_and_release_an_arena};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        open_device(state);
        free_under_held_work(device.pool, S1, S1, HALF);
        while_it_waits(calls[i], device.pool);
        assert_at_most(committed_of(device.pool), 8 * MIB);
        close_device();
    }
}

static void others_go_on_while_another_pool_waits(void **state) {
    for (int is_destroyed = 0; is_destroyed < 2; is_destroyed++) {
        open_device(state);
        tally_allocator *other = NULL;
        assert_ok(tally_pool_create(device.device, ((threaded_setup *)*state)->options, &other));
        free_under_held_work(other, S1, S1, HALF);
        while_it_waits(is_destroyed ? destroy : take_half, is_destroyed ? other : device.pool);
        assert_ok(is_destroyed ? TALLY_OK : tally_allocator_destroy(other));
        close_device();
    }
}

static void the_awaited_work_may_itself_use_the_pool(void **state) {
    open_device(state);
    void *block = must_alloc_on(device.pool, HALF, S2);
    threaded_hold(S1);
    threaded_queue(S1, use_the_pool, &bystanders[2]);
    assert_ok(tally_declare_use(device.pool, block, S1));
    assert_ok(tally_free(device.pool, block));
    while_it_waits(take_half, device.pool);
    assert_null(bystanders[2]);
    close_device();
}

/* S3 never finishes before the request does, and its free is the older one. */
static void a_short_request_waits_only_for_the_stream_that_it_needs(void **state) {
    open_device(state);
    free_under_held_work(device.pool, S2, S3, 12 * MIB);
    void *wall = must_alloc_on(device.pool, 10 * MIB, S2);
    free_under_held_work(device.pool, S2, S1, HALF);
    while_it_waits(take_half, device.pool);
    assert_is(stats_of(device.pool).pending.all.current, 12 * MIB);
    assert_ok(tally_free(device.pool, wall));
    close_device();
}

static void no_wait_comes_before_another_pools_idle_memory_or_a_certain_failure(void **state) {
    open_device(state);
    tally_allocator *other = NULL;
    assert_ok(tally_pool_create(device.device, NULL, &other));
    warm_cache(other, HALF);
    free_under_held_work(device.pool, S2, S1, 12 * MIB);
    void *block = must_alloc_on(device.pool, HALF, S3);
    assert_ok(tally_allocator_destroy(other));
    expect_oom(device.pool, HALF, S2, TALLY_OOM_FULL);
    assert_is(threaded_host_waits(), 0);
    assert_ok(tally_free(device.pool, block));
    close_device();
}

static void with_room_no_request_and_no_free_waits(void **state) {
    device = threaded_open(*state, 512 * MIB);
    threaded_hold(S1);
    void *blocks[3] = {0};
    for (int64_t step = 0; step < 60; step++) {
        const int64_t size = (2 + step * 7 % 13) * MIB;
        void **slot = &blocks[step * 5 % 3];
        assert_ok(tally_free(device.pool, *slot));
        *slot = must_alloc_on(device.pool, size, S1);
        threaded_write(S1, *slot, size, (uint64_t)step);
    }
    assert_ok(tally_configure(device.pool, "cache_limit:64MiB,host_wait:False"));
    assert_ok(tally_configure(device.pool, "host_wait:True"));
    free_all(device.pool, blocks, COUNT_OF(blocks));
    assert_is(threaded_host_waits(), 0);
    threaded_close(&device);
}

static void *grow(void *pool) {
    void *block = NULL;
    require_ok(tally_alloc(pool, 24 * MIB, 0, S2, &block));
    require_ok(tally_free(pool, block));
    return NULL;
}

/* The pool's own waits are over by then, so only the driver's call is blocked. */
static void others_go_on_while_a_memory_call_blocks(void **state) {
    static void *(*const calls[])(void *) = {grow, trim};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        open_device(state);
        warm_cache(device.pool, 4 * MIB);
        threaded_hold(S1);
        while_it_waits(calls[i], device.pool);
        close_device();
    }
}

#define ON(test, label, ...)                                                                       \
    {                                                                                              \
#test ", " label, test, NULL, NULL, &(threaded_setup) {                                    \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }
#define ON_BOTH(test, label, text, ...)                                                            \
    ON(test, label, text, __VA_ARGS__),                                                            \
        ON(test, label ", plain", text "virtual_memory:False", __VA_ARGS__)
#define ON_ALL(test)                                                                               \
    ON_BOTH(test, "declared", "", false, false, false),                                            \
        ON_BOTH(test, "undeclared", "undeclared_uses:True,", false, false, false),                 \
        ON_BOTH(test, "host waits only", "undeclared_uses:True,", false, true, true)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL(others_go_on_while_a_short_request_waits),
        ON_ALL(others_go_on_while_memory_goes_back),
        ON_ALL(others_go_on_while_another_pool_waits),
        ON_ALL(the_awaited_work_may_itself_use_the_pool),
        ON_ALL(a_short_request_waits_only_for_the_stream_that_it_needs),
        ON_ALL(no_wait_comes_before_another_pools_idle_memory_or_a_certain_failure),
        ON_ALL(with_room_no_request_and_no_free_waits),
        ON_BOTH(others_go_on_while_a_memory_call_blocks, "declared", "", true, false, false),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
