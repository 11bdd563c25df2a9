/* The books as PyTorch and Torch-FL see them. */
#include "backend/sim/sim.h"
#include "support/random.h"
#include "support/rig.h"
#include "torch_model.h"

#include <string.h>
#include <tallyheap/scopes.h>

enum { STREAMS = 3, SLOTS = 40, STEPS = 2500, SEEDS = 3 };

static tally_torch_stats torch_of(tally_allocator *allocator) {
    tally_torch_stats stats = TALLY_INIT(tally_torch_stats);
    assert_ok(tally_get_torch_stats(allocator, &stats));
    return stats;
}

/* The simulated device, with the model listening to its memory calls. An event completes only when
 * the test says so or the host waits for it, so the model knows when a block stops being pending.
 */
static struct {
    tally_backend sim;
    model model;
    bool wants_large;
    int64_t now, finished[STREAMS];
    struct stamp {
        void *event;
        unsigned stream;
        int64_t time;
    } stamps[MODEL_ROOM];
} spy;

static tally_status heard_of(tally_status status, const uint64_t *name, uint64_t size,
                             bool is_segment) {
    require_ok(status);
    model_obtain(&spy.model, (model_memory){*name, (int64_t)size, is_segment, spy.wants_large});
    return status;
}

static tally_status spy_allocate(void *sim, uint64_t size, uint64_t *address) {
    return heard_of(spy.sim.allocate(sim, size, address), address, size, true);
}

static tally_status spy_create(void *sim, uint64_t size, uint64_t *extent) {
    return heard_of(spy.sim.create(sim, size, extent), extent, size, false);
}

static tally_status spy_free(void *sim, uint64_t address, uint64_t size) {
    model_release(&spy.model, address);
    return spy.sim.free(sim, address, size);
}

static tally_status spy_release(void *sim, uint64_t extent, uint64_t size) {
    model_release(&spy.model, extent);
    return spy.sim.release(sim, extent, size);
}

static struct stamp *stamp_of(void *event) {
    size_t at = 0;
    while (spy.stamps[at].event != NULL && spy.stamps[at].event != event)
        require(++at < MODEL_ROOM);
    return &spy.stamps[at];
}

static tally_status spy_record(void *sim, void *event, tally_stream stream) {
    *stamp_of(event) = (struct stamp){event, (unsigned)(uintptr_t)stream, spy.now};
    return spy.sim.event_record(sim, event, stream);
}

static tally_status spy_query(void *sim, void *event, int32_t *done) {
    const tally_status status = spy.sim.event_query(sim, event, done);
    *done = *done && stamp_of(event)->time <= spy.finished[stamp_of(event)->stream];
    return status;
}

static void finish(unsigned stream, int64_t until) {
    spy.finished[stream] = until > spy.finished[stream] ? until : spy.finished[stream];
    model_finish(&spy.model, stream, until);
}

static tally_status spy_synchronize(void *sim, void *event) {
    finish(stamp_of(event)->stream, stamp_of(event)->time);
    return spy.sim.event_synchronize(sim, event);
}

static tally_device open_spied(rig_backend backend) {
    memset(&spy, 0, sizeof spy);
    spy.model.stats.max_split_size = -1;
    assert_ok(th_sim_create(backend == RIG_SIM ? NULL : "virtual_memory:False", 0, &spy.sim));
    tally_backend table = spy.sim;
    table.allocate = spy_allocate;
    table.free = spy_free;
    table.create = table.create != NULL ? spy_create : NULL;
    table.release = table.release != NULL ? spy_release : NULL;
    table.event_record = spy_record;
    table.event_query = spy_query;
    table.event_synchronize = spy_synchronize;
    table.stream_wait = NULL;
    tally_device device = 0;
    assert_ok(tally_device_open(&table, &device));
    return device;
}

typedef struct slot {
    void *block;
    unsigned stream;
} slot;

static void toggle(tally_allocator *pool, slot *chosen, unsigned stream, int64_t size) {
    if (chosen->block != NULL) {
        model_free(&spy.model, (uintptr_t)chosen->block, spy.now);
        free_all(pool, &chosen->block, 1);
        return;
    }
    spy.wants_large = model_is_large(size);
    *chosen = (slot){must_alloc_on(pool, size, stream_number(stream)), stream};
    model_alloc(&spy.model, (uintptr_t)chosen->block, size);
}

static void use(tally_allocator *pool, const slot *chosen, unsigned stream) {
    assert_ok(tally_declare_use(pool, chosen->block, stream_number(stream)));
    if (chosen->block != NULL && stream != chosen->stream)
        model_find(&spy.model, (uintptr_t)chosen->block)->streams |= 1U << stream;
}

/* A request for more than the device makes the pool look at its pending blocks. */
static void finish_and_fail(tally_allocator *pool, unsigned stream, int64_t until) {
    finish(stream, until);
    expect_oom(pool, 100 * GIB, NULL, TALLY_OOM_FULL);
    spy.model.stats.num_alloc_retries++;
    spy.model.stats.num_ooms++;
}

static void take_step(tally_allocator *pool, slot *slots, uint64_t *seed) {
    const uint64_t choice = random_below(seed, 200);
    const unsigned stream = (unsigned)random_below(seed, STREAMS);
    slot *chosen = &slots[random_below(seed, SLOTS)];
    spy.now++;
    if (choice < 120) {
        toggle(pool, chosen, stream, random_size(seed, 22 + 4 * (unsigned)(choice % 2)));
    } else if (choice < 175) {
        use(pool, chosen, stream);
    } else if (choice < 189) {
        finish_and_fail(pool, stream, spy.now - (int64_t)random_below(seed, 10));
    } else if (choice < 192) {
        assert_ok(tally_reset_peaks(pool));
        model_reset_peaks(&spy.model);
    } else if (choice < 194) {
        assert_ok(tally_reset_cumulative(pool));
        model_reset_accumulated(&spy.model);
    } else if (choice < 196) {
        assert_ok(tally_trim(pool));
        spy.model.stats.num_sync_all_streams++;
    } else if (choice < 198) {
        assert_ok(tally_clear_xla_stats(pool));
    } else {
        assert_ok(tally_set_thread_tag(pool, stream == 0 ? "a tag" : NULL, NULL));
    }
}

static void expect_torch_fl(tally_allocator *pool, const tally_torch_stats *expected) {
    tally_torch_fl_stats stats = TALLY_INIT(tally_torch_fl_stats);
    assert_ok(tally_get_torch_fl_stats(pool, &stats));
    assert_is(stats.allocated_bytes, expected->allocated_bytes.all.current);
    assert_is(stats.peak_allocated_bytes, expected->allocated_bytes.all.peak);
    assert_is(stats.reserved_bytes, expected->reserved_bytes.all.current);
    assert_is(stats.peak_reserved_bytes, expected->reserved_bytes.all.peak);
    assert_is(stats.num_alloc_calls, expected->allocation.all.added);
    assert_is(stats.num_free_calls, expected->allocation.all.removed);
    assert_is(stats.num_device_malloc, expected->num_device_alloc);
    assert_is(stats.num_device_free, expected->num_device_free);
    assert_is(stats.num_alloc_retries, expected->num_alloc_retries);
}

static void run_against_the_model(rig_backend backend, uint64_t seed) {
    const tally_device device = open_spied(backend);
    tally_allocator *pool = NULL;
    assert_ok(tally_pool_create(device, "host_wait:False", &pool));
    slot slots[SLOTS] = {0};
    int peaks_apart = 0;
    int with_pieces = 0;
    for (int step = 0; step < STEPS; step++) {
        take_step(pool, slots, &seed);
        const tally_torch_stats stats = torch_of(pool);
        assert_is(model_expect(&spy.model, &stats), 122);
        expect_torch_fl(pool, &spy.model.stats);
        peaks_apart += stats.active_bytes.all.peak > stats.allocated_bytes.all.peak;
        with_pieces += stats.inactive_split.large.current > 0;
    }
    assert_at_least(peaks_apart, STEPS / 10);
    assert_is(with_pieces > STEPS / 2, backend == RIG_SIM_PLAIN);
    assert_ok(tally_verify(pool));
    for (size_t i = 0; i < SLOTS; i++)
        assert_ok(tally_free(pool, slots[i].block));
    assert_ok(tally_allocator_destroy(pool));
    assert_ok(tally_device_close(device));
}

static void every_key_matches_the_model_after_every_call(void **state) {
    for (uint64_t seed = 1; seed <= SEEDS; seed++)
        run_against_the_model(backend_of(state), seed);
}

static void a_block_borrowed_under_pressure_is_cut_from_the_lenders_pieces(void **state) {
    rig r = rig_open(backend_of(state), "capacity:20MiB", NULL);
    void *blocks[] = {must_alloc(r.pool, 4 * MIB), must_alloc(r.pool, KIB)};
    const tally_torch_stats stats = torch_of(r.pool);
    assert_is(stats.num_alloc_retries, 1);
    assert_is(stats.num_sync_all_streams, 1);
    assert_is(stats.active_bytes.small.current, KIB);
    assert_is(stats.inactive_split_bytes.large.current, 16 * MIB - KIB);
    assert_is(stats.inactive_split.all.current, 1);
    free_all(r.pool, blocks, 2);
    assert_is(torch_of(r.pool).inactive_split_bytes.all.current, 0);
    rig_close(&r);
}

static void bad_arguments_are_refused(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_torch_stats stats = {0};
    tally_torch_fl_stats fewer = {0};
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_torch_stats(r.pool, &stats));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_torch_fl_stats(r.pool, &fewer));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_torch_stats(NULL, &stats));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_torch_fl_stats(NULL, &fewer));
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_SIMS(every_key_matches_the_model_after_every_call),
        ON_BACKEND(a_block_borrowed_under_pressure_is_cut_from_the_lenders_pieces, RIG_SIM_PLAIN,
                   "sim-plain"),
        ON_BACKEND(bad_arguments_are_refused, RIG_HOST, "host"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
