/* Random use of streams, graphs, pins and workspaces, with changing options and failing drivers.
 * The judges are the simulated device, tally_verify, and a backend that knows which streams exist.
 * TALLYHEAP_TEST_SEED=N repeats one seed, and TALLYHEAP_TEST_SEEDS=N tries that many. */
#include "backend/sim/model.h"
#include "support/rig.h"
#include "support/seeds.h"

#include <stdio.h>
#include <string.h>
#include <tallyheap/streams.h>

enum { OPERATIONS = 2000, SLOTS = 24, STREAMS = 4, PINS = 3, GRAPH_RANGES = 16 };
enum { DEFAULT_SEEDS = 24, NO_GRAPH = STREAMS };

typedef struct queue {
    uintptr_t life; /* the simulated stream behind the handle, or 0 while it is destroyed */
    tally_private_pool graph;
    th_span graph_ranges[GRAPH_RANGES];
    size_t graph_size;
    bool is_entered, is_capturing;
    bool holds_workspace;
} queue;

typedef struct live_block {
    th_span span;
    uintptr_t writer;  /* the life that touched it last */
    unsigned users;    /* one bit for each stream that may touch it */
    unsigned graph_of; /* the stream whose graph refers to it, or NO_GRAPH */
} live_block;

/* Backend callbacks have no room for a context of the test's own. */
static struct model {
    tally_backend sim_table;
    th_sim *sim;
    tally_device device;
    tally_allocator *pool;
    uint64_t random;
    bool records_at_free;
    uintptr_t lives;
    queue queues[STREAMS];
    live_block slots[SLOTS];
    th_span pins[PINS];
    const char *fault; /* a callback runs under the pool's lock, so it must not assert */
} m;

static uint64_t roll(uint64_t bound) {
    return random_below(&m.random, bound);
}

static bool any_capture(void) {
    bool found = false;
    for (size_t i = 0; i < STREAMS; i++)
        found |= m.queues[i].is_capturing;
    return found;
}

/* ---- A driver whose stream handles are recycled ---- */

static tally_stream life_behind(tally_stream handle) {
    const queue *q = &m.queues[(uintptr_t)handle];
    if (q->life == 0 || q->is_capturing)
        m.fault = q->life == 0 ? "a destroyed stream was used" : "a capturing stream was used";
    return stream_number(q->life);
}

static tally_status on_record(void *context, void *event, tally_stream stream) {
    return m.sim_table.event_record(context, event, life_behind(stream));
}

static tally_status on_wait(void *context, tally_stream stream, void *event) {
    return m.sim_table.stream_wait(context, life_behind(stream), event);
}

static tally_status on_query(void *context, void *event, int32_t *done) {
    if (any_capture())
        m.fault = "an event was queried during a capture";
    return m.sim_table.event_query(context, event, done);
}

/* ---- What a program does ---- */

static tally_sim_report report(void) {
    tally_sim_report now;
    th_sim_read_report(m.sim, &now);
    return now;
}

static void stop_failures(void) {
    th_sim_fail(m.sim, 1, 0, TALLY_OK);
}

/* Whether a call that may run out of memory, or meet an injected failure, has succeeded. */
static bool went_through(tally_status status) {
    if (status != TALLY_ERROR_OUT_OF_MEMORY &&
        (status != TALLY_ERROR_DRIVER || strstr(tally_last_error(), "injected") == NULL))
        assert_ok(status);
    return status == TALLY_OK;
}

static void launch(uintptr_t life, th_span span) {
    assert_ok(th_sim_launch(m.sim, stream_number(life), true, span));
}

/* Work on a capturing stream only joins its graph. */
static void touch(unsigned s, th_span span) {
    queue *q = &m.queues[s];
    if (q->is_entered && q->graph_size < GRAPH_RANGES)
        q->graph_ranges[q->graph_size++] = span;
    if (!q->is_capturing)
        launch(q->life, span);
}

static void write_after_last_writer(live_block *slot, uintptr_t life) {
    assert_ok(th_sim_order(m.sim, stream_number(life), stream_number(slot->writer)));
    slot->writer = life;
    launch(life, slot->span);
}

static void *start_of(const live_block *slot) {
    return th_pointer_to(slot->span.address);
}

static uint64_t pick_size(void) {
    return (uint64_t)(roll(4) == 0 ? random_size(&m.random, 21)
                                   : (1 + (int64_t)roll(24)) * (roll(2) ? MIB : 700 * KIB));
}

static void allocate(live_block *slot, unsigned s) {
    const queue *q = &m.queues[s];
    const uint64_t size = pick_size(), alignment = roll(8) == 0 ? UINT64_C(1) << roll(23) : 0;
    void *start = NULL;
    if (!went_through(tally_alloc(m.pool, size, alignment, stream_number(s), &start)))
        return;
    const th_span span = {th_address_of(start), size};
    for (size_t i = 0; i < SLOTS; i++)
        assert_false(m.slots[i].span.size > 0 && th_span_overlaps(span, m.slots[i].span));
    tally_location location = TALLY_INIT(tally_location);
    assert_ok(tally_locate(m.pool, (char *)start + size - 1, &location));
    assert_int_equal(location.private_pool, q->is_entered ? q->graph : 0);
    *slot = (live_block){span, q->life, 1U << s, q->is_entered ? s : NO_GRAPH};
    touch(s, span);
}

static void release(live_block *slot, unsigned s) {
    if (slot->graph_of == NO_GRAPH && (slot->users >> s & 1) && !m.queues[s].is_capturing)
        write_after_last_writer(slot, m.queues[s].life);
    if (went_through(tally_free(m.pool, start_of(slot))))
        slot->span.size = 0;
}

static void share(live_block *slot, unsigned s) {
    if (m.queues[s].is_capturing ||
        !went_through(tally_declare_use(m.pool, start_of(slot), stream_number(s))))
        return;
    slot->users |= 1U << s;
    if (slot->graph_of == NO_GRAPH)
        write_after_last_writer(slot, m.queues[s].life);
}

/* The last use is on a stream of which the pool knows nothing. */
static void release_after_event(live_block *slot) {
    if (any_capture() || slot->graph_of != NO_GRAPH)
        return;
    stop_failures();
    void *event = NULL;
    write_after_last_writer(slot, ++m.lives);
    assert_ok(m.sim_table.event_create(m.sim, &event));
    assert_ok(m.sim_table.event_record(m.sim, event, stream_number(slot->writer)));
    assert_ok(tally_free_after(m.pool, start_of(slot), event));
    assert_ok(m.sim_table.event_destroy(m.sim, event));
    slot->span.size = 0;
}

static void toggle_pin(th_span *pin, const live_block *slot) {
    if (pin->size > 0) {
        assert_ok(tally_unpin(m.pool, th_pointer_to(pin->address), pin->size));
        pin->size = 0;
    } else if (slot->span.size > 0) {
        const uint64_t skipped = roll(slot->span.size);
        *pin = (th_span){slot->span.address + skipped, 1 + roll(slot->span.size - skipped)};
        assert_ok(tally_pin(m.pool, th_pointer_to(pin->address), pin->size));
    }
}

static void toggle_workspace(unsigned s) {
    queue *q = &m.queues[s];
    if (q->holds_workspace) {
        q->holds_workspace = !went_through(tally_workspace_release(m.pool, stream_number(s)));
        return;
    }
    const uint64_t size = pick_size();
    void *start = NULL;
    q->holds_workspace =
        went_through(tally_workspace_acquire(m.pool, stream_number(s), size, &start));
    if (q->holds_workspace)
        touch(s, (th_span){th_address_of(start), size});
}

/* Another stream joins for one block, which the graph's launches then touch as well. */
static void join(unsigned s, unsigned joiner) {
    const queue *other = &m.queues[joiner];
    if (!m.queues[s].is_capturing || other->life == 0 || other->is_entered ||
        !went_through(tally_private_pool_enter(m.pool, m.queues[s].graph, stream_number(joiner),
                                               TALLY_ENTER_TO_CAPTURE)))
        return;
    stop_failures();
    const uint64_t size = pick_size();
    void *start = NULL;
    if (went_through(tally_alloc(m.pool, size, 0, stream_number(joiner), &start)))
        touch(s, (th_span){th_address_of(start), size});
    assert_ok(tally_free(m.pool, start));
    assert_ok(tally_private_pool_leave(m.pool, stream_number(joiner)));
}

static void enter(unsigned s) {
    queue *q = &m.queues[s];
    if (q->graph == 0)
        assert_ok(tally_private_pool_create(m.pool, &q->graph));
    const uint64_t flags = roll(2) ? TALLY_ENTER_TO_CAPTURE : 0;
    q->is_entered =
        went_through(tally_private_pool_enter(m.pool, q->graph, stream_number(s), flags));
    q->is_capturing = q->is_entered && flags != 0;
    join(s, (unsigned)roll(STREAMS));
}

static void leave(unsigned s) {
    queue *q = &m.queues[s];
    if (!q->is_entered)
        return;
    stop_failures();
    q->is_entered = q->is_capturing = false;
    assert_ok(tally_private_pool_leave(m.pool, stream_number(s)));
}

static void launch_graph(const queue *q) {
    for (size_t i = 0; i < q->graph_size && !q->is_capturing; i++)
        launch(q->life, q->graph_ranges[i]);
}

static void end_graph(unsigned s) {
    queue *q = &m.queues[s];
    if (q->graph == 0)
        return;
    leave(s);
    launch_graph(q);
    if (m.records_at_free)
        assert_ok(th_sim_finish(m.sim, stream_number(q->life)));
    assert_ok(tally_private_pool_retain(m.pool, q->graph));
    assert_ok(tally_private_pool_release(m.pool, q->graph));
    assert_ok(tally_private_pool_release(m.pool, q->graph));
    q->graph = q->graph_size = 0;
    for (size_t i = 0; i < SLOTS; i++)
        m.slots[i].graph_of = m.slots[i].graph_of == s ? NO_GRAPH : m.slots[i].graph_of;
}

static void destroy_stream(unsigned s) {
    queue *q = &m.queues[s];
    end_graph(s);
    stop_failures();
    if (q->holds_workspace) {
        assert_status(TALLY_ERROR_IN_USE, tally_retire_stream(m.pool, stream_number(s)));
        toggle_workspace(s);
    }
    const bool retires = !m.records_at_free || roll(4) == 0;
    if (retires)
        assert_ok(tally_retire_stream(m.pool, stream_number(s)));
    for (live_block *slot = m.slots; slot < m.slots + SLOTS; slot++) {
        if (!retires && slot->span.size > 0 && (slot->users >> s & 1))
            release(slot, s);
        slot->users &= ~(1U << s);
    }
    q->life = 0;
}

static void change_option(void) {
    static const char *const options[] = {
        "limit:96MiB",      "limit:none",      "limit:none",    "cache_limit:16MiB",
        "cache_limit:none", "stitch:False",    "stitch:True",   "stitch:True",
        "cache_limit:none", "host_wait:False", "host_wait:True"};
    assert_ok(tally_configure(m.pool, options[roll(COUNT_OF(options))]));
}

static void operate_on_stream(unsigned s, uint64_t choice) {
    queue *q = &m.queues[s];
    if (choice < 8)
        toggle_workspace(s);
    else if (choice < 18 && q->is_entered)
        leave(s);
    else if (choice < 10)
        enter(s);
    else if (choice < 14)
        launch_graph(q);
    else if (choice < 17)
        end_graph(s);
    else if (choice < 19 && s != 0)
        destroy_stream(s);
    else
        assert_ok(th_sim_finish(m.sim, stream_number(q->life)));
}

static void operate(void) {
    const unsigned s = (unsigned)roll(STREAMS);
    if (m.queues[s].life == 0)
        m.queues[s].life = ++m.lives;
    live_block *slot = &m.slots[roll(SLOTS)];
    const uint64_t choice = roll(128);
    if (choice < 21)
        operate_on_stream(s, choice);
    else if (choice < 22)
        (void)went_through(roll(2) ? tally_trim(m.pool) : TALLY_OK);
    else if (choice < 24)
        change_option();
    else if (choice < 26)
        toggle_pin(&m.pins[roll(PINS)], slot);
    else if (choice < 30)
        th_sim_fail(m.sim, 1 + roll(12), roll(8) == 0 ? 30 : 1,
                    roll(2) ? TALLY_ERROR_DRIVER : TALLY_ERROR_OUT_OF_MEMORY);
    else if (slot->span.size == 0)
        allocate(slot, s);
    else if (choice < 46)
        share(slot, s);
    else if (choice < 50)
        release_after_event(slot);
    else
        release(slot, s);
}

/* ---- The judges ---- */

static int64_t forbidden_in_capture(tally_sim_report r) {
    return r.free_calls + r.release_calls + r.unmap_calls + r.unreserve_calls + r.host_waits;
}

static void operate_and_judge(void) {
    const bool was_capturing = any_capture();
    const tally_sim_report before = report();
    operate();
    const tally_sim_report after = report();
    if (m.fault != NULL || after.misuses > 0)
        fail_msg("%s", m.fault != NULL ? m.fault : after.first_misuse);
    if (was_capturing && any_capture())
        assert_is(forbidden_in_capture(after), forbidden_in_capture(before));
    assert_ok(tally_verify(m.pool));
    assert_is(committed_of(m.pool), after.used_bytes);
    for (size_t i = 0; i < PINS; i++)
        assert_true(m.pins[i].size == 0 || th_sim_is_accessible(m.sim, m.pins[i]));
}

static void open_model(const char *device_options, uint64_t seed) {
    m = (struct model){.random = seed, .records_at_free = seed % 2 == 0, .lives = 1};
    m.queues[0].life = m.lives;
    char options[128];
    (void)snprintf(options, sizeof options, "%s,capacity:%dMiB,lag:%d", device_options,
                   roll(3) == 0 ? 8192 : 96 + 16 * (int)roll(8), 4 << roll(8));
    assert_ok(th_sim_create(options, 0, &m.sim_table));
    m.sim = m.sim_table.context;
    tally_backend table = m.sim_table;
    table.event_record = on_record;
    table.event_query = on_query;
    table.stream_wait = seed % 4 == 3 ? NULL : on_wait;
    assert_ok(tally_device_open(&table, &m.device));
    assert_ok(tally_pool_create(m.device, m.records_at_free ? "record_at_free:True" : "", &m.pool));
}

static void close_model(void) {
    stop_failures();
    for (unsigned s = 0; s < STREAMS; s++) {
        end_graph(s);
        if (m.queues[s].holds_workspace)
            toggle_workspace(s);
    }
    for (size_t i = 0; i < PINS; i++)
        toggle_pin(&m.pins[i], &(live_block){0});
    for (size_t i = 0; i < SLOTS; i++)
        assert_ok(tally_free(m.pool, m.slots[i].span.size > 0 ? start_of(&m.slots[i]) : NULL));
    assert_ok(tally_allocator_destroy(m.pool));
    const tally_sim_report last = report();
    assert_null(m.fault);
    assert_is(last.used_bytes + last.reserved_bytes + last.live_events + last.misuses, 0);
    assert_ok(tally_device_close(m.device));
}

static void no_work_loses_its_memory(void **state) {
    EACH_SEED(DEFAULT_SEEDS) {
        open_model(*state, position.seed);
        for (position.operation = 1; position.operation <= OPERATIONS; position.operation++)
            operate_and_judge();
        close_model();
    }
    position.operation = 0;
}

int main(void) {
    const struct CMUnitTest random_streams[] = {
        {"with aliasing", no_work_loses_its_memory, NULL, name_the_failing_seed, "aliasing:True"},
        {"by moving", no_work_loses_its_memory, NULL, name_the_failing_seed, "aliasing:False"},
        {"on segments", no_work_loses_its_memory, NULL, name_the_failing_seed,
         "virtual_memory:False"},
    };
    return cmocka_run_group_tests(random_streams, NULL, NULL);
}
