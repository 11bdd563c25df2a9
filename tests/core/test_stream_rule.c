/* The option undeclared_uses. The simulated device reports any race, and any unmap under work. */
#include "support/rig.h"
#include "support/seeds.h"

#include <tallyheap/streams.h>

#define FRAMEWORK "undeclared_uses:True"
#define BLOCK (16 * MIB)
#define NEVER_DONE "lag:1000000"

/* S1's work on the block is over, and S3 still reads it. */
static void free_under_an_unknown_reader(const rig *r) {
    void *block = must_alloc_on(r->pool, BLOCK, S1);
    rig_write(r, S1, block, BLOCK);
    assert_ok(tally_sim_finish(r->device, S1));
    assert_ok(tally_sim_launch(r->device, S3, TALLY_SIM_READ, block, BLOCK));
    assert_ok(tally_free(r->pool, block));
}

static tally_status write_a_new_block(const rig *r, int64_t size, tally_stream stream) {
    void *block = must_alloc_on(r->pool, size, stream);
    const tally_status status =
        tally_sim_launch(r->device, stream, TALLY_SIM_WRITE, block, (uint64_t)size);
    assert_ok(tally_free(r->pool, block));
    return status;
}

static void with_room_memory_stays_on_its_stream(void **state) {
    rig r = rig_open(backend_of(state), NEVER_DONE, FRAMEWORK);
    free_under_an_unknown_reader(&r);
    assert_ok(write_a_new_block(&r, BLOCK, S2));
    assert_is(committed_of(r.pool), 2 * BLOCK);
    assert_is(rig_report(&r).host_waits + rig_report(&r).event_calls, 0);
    rig_close(&r);
}

static void when_short_memory_passes_behind_the_whole_device(void **state) {
    static const struct {
        int64_t size;
        uintptr_t stream;
    } takers[] = {{BLOCK, 2}, {KIB, 1}};
    for (size_t i = 0; i < COUNT_OF(takers); i++) {
        rig r = rig_open(backend_of(state), "capacity:16MiB," NEVER_DONE, FRAMEWORK);
        free_under_an_unknown_reader(&r);
        assert_ok(write_a_new_block(&r, takers[i].size, stream_number(takers[i].stream)));
        assert_is(rig_report(&r).host_waits, 1);
        rig_close(&r);
    }
}

/* It is also the proof that the others can fail. */
static void trusting_declarations_lets_memory_pass_at_once(void **state) {
    rig r = rig_open(backend_of(state), NEVER_DONE, "trust_declarations:True");
    assert_ok(tally_configure(r.pool, FRAMEWORK));
    r.misuse_expected = true;
    free_under_an_unknown_reader(&r);
    assert_status(TALLY_ERROR_DRIVER, write_a_new_block(&r, BLOCK, S2));
    assert_is(committed_of(r.pool), BLOCK);
    assert_ok(tally_sim_finish(r.device, S3));
    rig_close(&r);
}

static void the_cache_limit_is_restored_by_the_next_allocation(void **state) {
    rig r = rig_open(backend_of(state), NEVER_DONE, FRAMEWORK ",cache_limit:2MiB");
    void *keeper = must_alloc_on(r.pool, KIB, S1);
    free_under_an_unknown_reader(&r);
    assert_is(rig_report(&r).host_waits, 0);
    assert_ok(write_a_new_block(&r, KIB, S1));
    assert_is(committed_of(r.pool), PAGE);
    assert_ok(tally_free(r.pool, keeper));
    rig_close(&r);
}

static void without_host_waits_memory_passes_once_the_known_streams_are_idle(void **state) {
    rig r = rig_open(backend_of(state), "capacity:16MiB," NEVER_DONE, FRAMEWORK ",host_wait:False");
    assert_ok(write_a_new_block(&r, BLOCK, S1));
    expect_oom(r.pool, BLOCK, S2, TALLY_OOM_PENDING);
    assert_ok(tally_sim_finish(r.device, S1));
    assert_ok(write_a_new_block(&r, BLOCK, S2));
    assert_is(rig_report(&r).host_waits, 0);
    rig_close(&r);
}

static void a_request_takes_no_larger_segment_than_pytorch_would_make(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM_PLAIN, "capacity:44MiB", FRAMEWORK);
    assert_ok(write_a_new_block(&r, 36 * MIB, S1));
    void *blocks[] = {must_alloc_on(r.pool, 12 * MIB, S2), must_alloc_on(r.pool, 30 * MIB, S3)};
    free_all(r.pool, blocks, COUNT_OF(blocks));
    rig_close(&r);
}

enum { STREAMS = 4, SLOTS = 14, FIRST_READER = 100 };

typedef struct held {
    void *block;
    int64_t size;
    uintptr_t stream;
} held;

/* Each owner has a reader that the pool never hears of, and waits for it just before it writes. */
static void take_a_step(const rig *r, held *slot, uint64_t *random, tally_private_pool graph) {
    if (slot->block != NULL) {
        tally_stream reader = stream_number(FIRST_READER + slot->stream);
        assert_ok(tally_sim_order(r->device, reader, stream_number(slot->stream)));
        assert_ok(
            tally_sim_launch(r->device, reader, TALLY_SIM_READ, slot->block, (uint64_t)slot->size));
        if (random_below(random, 4) == 0)
            assert_ok(tally_declare_use(r->pool, slot->block, stream_number(STREAMS)));
        assert_ok(tally_free(r->pool, slot->block));
        assert_ok(tally_sim_finish(r->device, stream_number(slot->stream)));
    }
    *slot = (held){NULL, random_size(random, 25), random_below(random, STREAMS)};
    tally_stream stream = stream_number(slot->stream);
    const tally_status status =
        random_below(random, 12) == 0
            ? tally_private_pool_alloc(r->pool, graph, (uint64_t)slot->size, 0, stream,
                                       &slot->block)
            : tally_alloc(r->pool, (uint64_t)slot->size, 0, stream, &slot->block);
    if (status != TALLY_ERROR_OUT_OF_MEMORY) {
        assert_ok(status);
        assert_ok(tally_sim_order(r->device, stream, stream_number(FIRST_READER + slot->stream)));
        rig_write(r, stream, slot->block, slot->size);
    }
}

static void random_programs_with_late_waits_break_no_rule(void **state) {
    static const char *const devices[] = {"lag:300", "lag:300,capacity:96MiB",
                                          "lag:300,capacity:96MiB,aliasing:False"};
    static const char *const changes[] = {"cache_limit:8MiB",     "cache_limit:none",
                                          "virtual_memory:False", "virtual_memory:True",
                                          "limit:64MiB",          "limit:none"};
    EACH_SEED(12) {
        rig r = rig_open(backend_of(state), devices[position.seed % COUNT_OF(devices)], FRAMEWORK);
        held slots[SLOTS] = {0};
        uint64_t random = position.seed;
        tally_private_pool graph = 0;
        assert_ok(tally_private_pool_create(r.pool, &graph));
        for (position.operation = 1; position.operation <= 4000; position.operation++) {
            take_a_step(&r, &slots[random_below(&random, SLOTS)], &random, graph);
            const uint64_t chance = random_below(&random, 600);
            if (chance < COUNT_OF(changes) && position.seed % 2 == 0)
                assert_ok(tally_configure(r.pool, changes[chance]));
            if (chance > 590) {
                assert_ok(tally_private_pool_release(r.pool, graph));
                assert_ok(tally_private_pool_create(r.pool, &graph));
            }
            assert_ok(chance == 100 ? tally_trim(r.pool) : TALLY_OK);
            if (chance % 8 == 0)
                rig_verify(&r);
        }
        position.operation = 0;
        for (size_t i = 0; i < SLOTS; i++)
            assert_ok(tally_free(r.pool, slots[i].block));
        assert_ok(tally_private_pool_release(r.pool, graph));
        rig_close(&r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_BOTH_SIMS(with_room_memory_stays_on_its_stream),
        ON_BOTH_SIMS(when_short_memory_passes_behind_the_whole_device),
        ON_BOTH_SIMS(trusting_declarations_lets_memory_pass_at_once),
        ON_BOTH_SIMS(the_cache_limit_is_restored_by_the_next_allocation),
        ON_BOTH_SIMS(without_host_waits_memory_passes_once_the_known_streams_are_idle),
        cmocka_unit_test(a_request_takes_no_larger_segment_than_pytorch_would_make),
        ON_BOTH_SIMS(random_programs_with_late_waits_break_no_rule),
    };
    return cmocka_run_group_tests(tests, NULL, name_the_failing_seed);
}
