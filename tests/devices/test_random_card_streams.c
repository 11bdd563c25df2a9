/* A random program over several streams. Every block must hold its own pattern until its last
 * queued use, while streams run in any order. */
#include "card_rig.h"

#include "support/seeds.h"

#include <pthread.h>
#include <string.h>

enum { STREAMS = 4, SLOTS = 24, OPERATIONS = 2000, DEFAULT_SEEDS = 2 };

typedef struct scenario {
    int64_t capacity;
    const char *options;
    bool is_pinned;
    bool driver_fails;
    bool forgets_to_declare;
} scenario;

typedef struct slot {
    void *block;
    int64_t size;
    uint64_t pattern;
    size_t stream;
    bool stream_was_retired;
} slot;

static struct {
    scenario scenario;
    uint64_t random, last_pattern;
    tally_stream streams[STREAMS];
    void *event;
    slot slots[SLOTS];
    void *graph;
    tally_private_pool private_pool; /* or 0 */
    size_t graph_stream;
    size_t laggard; /* runs only when something waits for it, so that the others overtake it */
    int64_t allocations, refusals;
} run;

static size_t below(uint64_t bound) {
    return random_below(&run.random, bound);
}

/* Whether a call worked. It may fail only for a reason that the scenario gives it. */
static bool worked(tally_status status) {
    if (status != TALLY_ERROR_OUT_OF_MEMORY &&
        (status != TALLY_ERROR_DRIVER || !run.scenario.driver_fails))
        assert_ok(status);
    run.refusals += status != TALLY_OK;
    return status == TALLY_OK;
}

static int64_t random_block_size(void) {
    const int64_t size = below(3) == 0 ? random_size(&run.random, 20)
                                       : MIB + (int64_t)below((uint64_t)MIB << below(5));
    return size + 64;
}

static void order(tally_stream later, tally_stream earlier) {
    assert_is(card.standin_event_record(run.event, earlier), 0);
    assert_is(card.standin_stream_wait(later, run.event), 0);
}

/* A wait for the laggard makes it catch up, so the program seldom asks for one. */
static bool may_wait_for(size_t stream) {
    return stream != run.laggard || below(16) == 0;
}

static void let_a_stream_run(void) {
    const size_t stream = below(STREAMS);
    if (below(32) == 0)
        run.laggard = stream;
    if (stream != run.laggard)
        assert_is(card.standin_run(run.streams[stream], 1 + below(UINT64_C(1) << below(8))), 0);
}

static void allocate(slot *self) {
    *self = (slot){
        .size = random_block_size(), .pattern = ++run.last_pattern, .stream = below(STREAMS)};
    tally_stream stream = run.streams[self->stream];
    const uint64_t alignment = below(8) == 0 ? UINT64_C(4096) << below(8) : 0;
    if (!worked(tally_alloc(card.pool, (uint64_t)unpadded(self->size), alignment, stream,
                            &self->block)))
        return;
    run.allocations++;
    /* The host writes pinned memory at once, which an idle stream stands for. */
    tally_stream writer = run.scenario.is_pinned ? card.s1 : stream;
    queue_write(writer, self->block, self->size, self->pattern);
    if (run.scenario.is_pinned)
        finish(writer);
}

static void check_on(const slot *self, size_t stream) {
    if (stream != self->stream)
        order(run.streams[stream], run.streams[self->stream]);
    queue_check(run.streams[stream], self->block, self->size, self->pattern);
}

static void use_elsewhere(slot *self) {
    const size_t stream = below(STREAMS);
    if (run.scenario.forgets_to_declare ||
        worked(tally_declare_use(card.pool, self->block, run.streams[stream])))
        check_on(self, stream);
}

static void free_plainly(slot *self) {
    if (!self->stream_was_retired)
        check_on(self, self->stream);
    while (!worked(tally_free(card.pool, self->block)))
        continue;
    self->block = NULL;
}

static void free_after_a_use_elsewhere(slot *self) {
    const size_t stream = below(STREAMS);
    if (!may_wait_for(stream))
        return;
    check_on(self, stream);
    assert_is(card.standin_event_record(run.event, run.streams[stream]), 0);
    while (!worked(tally_free_after(card.pool, self->block, run.event)))
        continue;
    self->block = NULL;
}

static void use_workspace(void) {
    tally_stream stream = run.streams[below(STREAMS)];
    const int64_t size = random_block_size() / 2 + 64;
    void *scratch = NULL;
    if (!worked(tally_workspace_acquire(card.pool, stream, (uint64_t)unpadded(size), &scratch)))
        return;
    queue_write(stream, scratch, size, ++run.last_pattern);
    queue_check(stream, scratch, size, run.last_pattern);
    while (!worked(tally_workspace_release(card.pool, stream)))
        continue;
}

static void drop_graph(void) {
    if (run.private_pool == 0)
        return;
    /* Without a promise about streams, the pool cannot wait for the launches itself. */
    if (run.scenario.options != NULL && strstr(run.scenario.options, "record_at_free") != NULL)
        finish(run.streams[run.graph_stream]);
    assert_ok(tally_private_pool_release(card.pool, run.private_pool));
    run.private_pool = 0;
}

static void capture_graph(void) {
    drop_graph();
    run.graph_stream = 2 + below(STREAMS - 2);
    tally_stream stream = run.streams[run.graph_stream];
    assert_ok(tally_private_pool_create(card.pool, &run.private_pool));
    while (!worked(
        tally_private_pool_enter(card.pool, run.private_pool, stream, TALLY_ENTER_TO_CAPTURE)))
        continue;
    assert_is(card.standin_begin_capture(stream, STANDIN_CAPTURE_GLOBAL), 0);
    for (int i = 0; i < 2; i++) {
        const int64_t size = random_block_size() / 2 + 64;
        void *temporary = NULL;
        if (worked(tally_alloc(card.pool, (uint64_t)unpadded(size), 0, stream, &temporary))) {
            queue_write(stream, temporary, size, ++run.last_pattern);
            queue_check(stream, temporary, size, run.last_pattern);
            while (!worked(tally_free(card.pool, temporary)))
                continue;
        }
    }
    assert_is(card.standin_end_capture(stream, &run.graph), 0);
    assert_ok(tally_private_pool_leave(card.pool, stream));
}

/* The new stream has the old one's handle, and none of its order. */
static void replace_a_stream(void) {
    const size_t index = 2 + below(STREAMS - 2);
    if (run.graph_stream == index)
        drop_graph();
    if (!worked(tally_retire_stream(card.pool, run.streams[index])))
        return;
    assert_is(card.standin_stream_destroy(run.streams[index]), 0);
    run.streams[index] = card.standin_stream_create(false);
    for (size_t i = 0; i < SLOTS; i++)
        run.slots[i].stream_was_retired |= run.slots[i].stream == index;
}

static void act_on_a_slot(void) {
    slot *self = &run.slots[below(SLOTS)];
    const size_t choice = below(10);
    if (self->block == NULL)
        allocate(self);
    else if (self->stream_was_retired || choice < 5 || !may_wait_for(self->stream))
        free_plainly(self);
    else if (choice < 8)
        use_elsewhere(self);
    else
        free_after_a_use_elsewhere(self);
}

static void act(void) {
    const size_t choice = below(200);
    if (choice < 130)
        act_on_a_slot();
    else if (choice < 180)
        let_a_stream_run();
    else if (choice < 181)
        worked(tally_trim(card.pool));
    else if (choice < 183)
        replace_a_stream();
    else if (choice < 189 && run.scenario.driver_fails)
        card.standin_fail(1 + (int64_t)below(12), 1 + (int64_t)below(3), (int)below(2));
    else if (run.scenario.is_pinned)
        return;
    else if (choice < 194)
        use_workspace();
    else if (choice < 195)
        capture_graph();
    else if (run.private_pool != 0)
        assert_is(card.standin_launch_graph(run.graph, run.streams[run.graph_stream]), 0);
}

static void start(scenario chosen, uint64_t seed) {
    run = (__typeof__(run)){.scenario = chosen, .random = seed};
    (chosen.is_pinned ? card_open_pinned : card_open)(chosen.capacity, chosen.options);
    run.event = card.standin_event_create();
    run.streams[1] =
        strcmp(card.setup->kind, "ascend") != 0 && seed % 2 == 0 ? PER_THREAD_STREAM : card.s2;
    for (size_t i = 2; i < STREAMS; i++)
        run.streams[i] = card.standin_stream_create(false);
}

static void run_program(scenario chosen, uint64_t seed) {
    start(chosen, seed);
    for (int step = 0; step < OPERATIONS; step++) {
        act();
        if (take_corruptions() > 0)
            fail_msg("a block lost its pattern: seed %d, step %d", (int)seed, step);
        if (step % 16 == 0)
            card_verify();
    }
    card.standin_fail(0, 0, false);
    drop_graph();
    for (size_t i = 0; i < SLOTS; i++)
        if (run.slots[i].block != NULL)
            free_plainly(&run.slots[i]);
    assert_is(card.standin_event_destroy(run.event), 0);
    assert_at_least(run.allocations, OPERATIONS / 8);
    assert_is(run.refusals > 0, chosen.capacity < GIB);
    assert_is(count_of("injected_failures") > 0, chosen.driver_fails);
    card_close();
}

static void run_programs(scenario chosen) {
    EACH_SEED(DEFAULT_SEEDS) {
        print_message("seed %d\n", (int)position.seed);
        run_program(chosen, position.seed);
    }
}

#define SHORT (48 * MIB)

static void patterns_hold_with_room_to_spare(void **state) {
    (void)state;
    run_programs((scenario){.capacity = 4 * GIB});
}

static void patterns_hold_when_memory_is_short(void **state) {
    (void)state;
    run_programs((scenario){.capacity = SHORT});
}

static void patterns_hold_when_driver_calls_fail(void **state) {
    (void)state;
    run_programs((scenario){.capacity = SHORT, .driver_fails = true});
}

static void patterns_hold_when_events_are_recorded_at_the_free(void **state) {
    (void)state;
    run_programs((scenario){SHORT, "record_at_free:True", .driver_fails = true});
}

static void patterns_hold_when_the_host_may_not_wait(void **state) {
    (void)state;
    run_programs((scenario){.capacity = SHORT, .options = "host_wait:False,cache_limit:16MiB"});
}

static void patterns_hold_when_the_default_stream_is_followed(void **state) {
    (void)state;
    run_programs((scenario){SHORT, "follow_default_stream:True", .driver_fails = true});
}

static void patterns_hold_in_pinned_memory(void **state) {
    (void)state;
    run_programs((scenario){SHORT, .is_pinned = true, .driver_fails = true});
}

static void *allocate_and_share(void *argument) {
    uint64_t random = (uintptr_t)argument;
    card.standin_use_device(0);
    tally_stream own = random % 2 == 0 && card.setup != &ascend ? PER_THREAD_STREAM
                                                                : card.standin_stream_create(false);
    for (uint64_t pattern = random << 32; (uint32_t)pattern < OPERATIONS / 8; pattern++) {
        const int64_t size = 64 + random_size(&random, 23);
        void *block = alloc_on(own, size);
        queue_write(own, block, size, pattern);
        if (random_below(&random, 2) == 0) {
            finish(own);
            require_ok(tally_declare_use(card.pool, block, card.s1));
            queue_check(card.s1, block, size, pattern);
        }
        queue_check(own, block, size, pattern);
        require_ok(tally_free(card.pool, block));
        require_ok(random_below(&random, 32) == 0 ? tally_trim(card.pool) : TALLY_OK);
    }
    return NULL;
}

static void patterns_hold_when_threads_share_the_pool(void **state) {
    (void)state;
    card_open(3 * SHORT, NULL);
    pthread_t threads[STREAMS];
    for (size_t i = 0; i < STREAMS; i++)
        require(pthread_create(&threads[i], NULL, allocate_and_share, (void *)(i + 1)) == 0);
    for (size_t i = 0; i < STREAMS; i++)
        require(pthread_join(threads[i], NULL) == 0);
    card_close();
}

/* Frees blocks of earlier threads, most of which have ended with their checks still queued. */
static void *take_a_turn(void *unused) {
    (void)unused;
    card.standin_use_device(0);
    for (int i = 0; i < 8; i++) {
        slot *self = &run.slots[below(SLOTS)];
        if (self->block != NULL) {
            require_ok(tally_free(card.pool, self->block));
            self->block = NULL;
            continue;
        }
        *self = (slot){.size = random_block_size() / 4 + 64, .pattern = ++run.last_pattern};
        self->block = alloc_on(PER_THREAD_STREAM, self->size);
        tally_stream writer = run.scenario.is_pinned ? card.s1 : PER_THREAD_STREAM;
        queue_write(writer, self->block, self->size, self->pattern);
        finish(writer);
        queue_check(PER_THREAD_STREAM, self->block, self->size, self->pattern);
    }
    return NULL;
}

static void pass_blocks_between_threads(scenario chosen) {
    EACH_SEED(DEFAULT_SEEDS) {
        start(chosen, position.seed);
        for (int turn = 0; turn < OPERATIONS / 32; turn++) {
            if (below(3) == 0)
                take_a_turn(NULL);
            else
                run_on_another_thread(take_a_turn, NULL);
            if (below(16) == 0)
                assert_ok(tally_trim(card.pool));
            card_verify();
        }
        for (size_t i = 0; i < SLOTS; i++)
            assert_ok(tally_free(card.pool, run.slots[i].block));
        assert_is(card.standin_event_destroy(run.event), 0);
        card_close();
    }
}

static void patterns_hold_when_blocks_outlive_their_threads_stream(void **state) {
    (void)state;
    pass_blocks_between_threads((scenario){.capacity = GIB});
    pass_blocks_between_threads((scenario){.capacity = GIB, .options = "cache_limit:8MiB"});
    pass_blocks_between_threads((scenario){GIB, "cache_limit:8MiB", .is_pinned = true});
}

/* The proof that this test can fail. Such a program may also see memory unmapped under its work. */
static void a_program_that_forgets_to_declare_uses_loses_patterns(void **state) {
    (void)state;
    start((scenario){4 * GIB, .forgets_to_declare = true}, 1);
    int64_t corruptions = 0;
    for (int step = 0; step < OPERATIONS && corruptions == 0; step++) {
        act_on_a_slot();
        let_a_stream_run();
        corruptions = take_corruptions();
    }
    assert_at_least(corruptions, 1);
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        ON_EACH_VENDOR(patterns_hold_with_room_to_spare),
        ON_EACH_CARD(patterns_hold_when_memory_is_short),
        ON_EACH_CARD(patterns_hold_when_driver_calls_fail),
        ON_EACH_VENDOR(patterns_hold_when_events_are_recorded_at_the_free),
        ON_EACH_VENDOR(patterns_hold_when_the_host_may_not_wait),
        ON_EACH_VENDOR(patterns_hold_when_the_default_stream_is_followed),
        ON_EACH_VENDOR(patterns_hold_in_pinned_memory),
        ON_EACH_VENDOR(patterns_hold_when_threads_share_the_pool),
        ON_PER_THREAD_CARDS(patterns_hold_when_blocks_outlive_their_threads_stream),
        ON(cuda, a_program_that_forgets_to_declare_uses_loses_patterns),
    };
    return run_apart(tests, argv);
}
