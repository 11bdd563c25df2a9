/* Fails the first driver call of a scenario, then the second, and so on until none is left. */
#include "support/rig.h"

typedef enum action { ALLOC, SHARE, FREE, TRIM } action;

enum { SLOTS = 6 };

/* Growth, holes, pending blocks, a second stream and a full device. */
static const struct step {
    action action;
    int slot;
    int64_t size;
    uintptr_t stream;
} scenario[] = {
    {ALLOC, 0, 4 * KIB, 1},  {ALLOC, 1, 12 * MIB, 1}, {ALLOC, 2, 12 * MIB, 1},
    {ALLOC, 3, 12 * MIB, 1}, {ALLOC, 4, 13 * MIB, 1}, {SHARE, 3, 0, 2},
    {FREE, 1, 0, 0},         {FREE, 3, 0, 0},         {ALLOC, 1, 30 * MIB, 1},
    {FREE, 2, 0, 0},         {ALLOC, 5, 10 * MIB, 2}, {SHARE, 0, 0, 2},
    {FREE, 0, 0, 0},         {TRIM, 0, 0, 0},         {FREE, 1, 0, 0},
    {ALLOC, 2, 36 * MIB, 3}, {FREE, 4, 0, 0},         {TRIM, 0, 0, 0},
};

typedef struct slot {
    void *block;
    int64_t size;
    tally_stream last_writer;
} slot;

static tally_status take_step(const rig *r, const struct step *step, slot *held) {
    tally_stream stream = stream_number(step->stream);
    tally_status status = TALLY_OK;
    switch (step->action) {
    case ALLOC:
        if (held->block)
            break;
        *held = (slot){.size = step->size, .last_writer = stream};
        status = tally_alloc(r->pool, (uint64_t)step->size, 0, stream, &held->block);
        assert_is(held->block != NULL, status == TALLY_OK);
        break;
    case SHARE:
        if (held->block && (status = tally_declare_use(r->pool, held->block, stream)) == TALLY_OK) {
            assert_ok(tally_sim_order(r->device, stream, held->last_writer));
            held->last_writer = stream;
        }
        break;
    case FREE:
        if ((status = tally_free(r->pool, held->block)) == TALLY_OK)
            held->block = NULL;
        break;
    case TRIM:
        status = tally_trim(r->pool);
        break;
    }
    return status;
}

/* Every live block is still mapped and counted, and the books agree with the device. */
static void check_nothing_is_lost(const rig *r, const slot *slots) {
    int64_t requested = 0;
    for (size_t i = 0; i < SLOTS; i++) {
        if (!slots[i].block)
            continue;
        rig_write(r, slots[i].last_writer, slots[i].block, slots[i].size);
        requested += slots[i].size;
    }
    assert_is(stats_of(r->pool).requested.all.current, requested);
    rig_verify(r);
}

/* Returns whether the scenario got as far as the failing call. */
static bool run_scenario(rig_backend backend, uint64_t nth, uint64_t count, tally_status failure) {
    rig r = rig_open(backend, "capacity:64MiB,lag:1000", NULL);
    slot slots[SLOTS] = {0};
    assert_ok(tally_sim_fail(r.device, nth, count, failure));
    for (size_t i = 0; i < COUNT_OF(scenario); i++) {
        const tally_status status = take_step(&r, &scenario[i], &slots[scenario[i].slot]);
        if (rig_report(&r).injected_failures == 0)
            assert_ok(status);
        else if (status != TALLY_OK && status != TALLY_ERROR_OUT_OF_MEMORY)
            assert_status(TALLY_ERROR_DRIVER, status);
        check_nothing_is_lost(&r, slots);
    }
    const bool reached = rig_report(&r).injected_failures > 0;

    assert_ok(tally_sim_fail(r.device, 1, 0, failure));
    for (size_t i = 0; i < SLOTS; i++)
        assert_ok(tally_free(r.pool, slots[i].block));
    void *everything = must_alloc(r.pool, 64 * MIB);
    rig_write(&r, NULL, everything, 64 * MIB);
    assert_ok(tally_free(r.pool, everything));
    rig_close(&r);
    return reached;
}

/* Kept outside the sweep, so that it can be printed once an assertion has ended the test. */
static uint64_t failing_call;

static void sweep(void **state, uint64_t count, tally_status failure) {
    for (failing_call = 1; run_scenario(backend_of(state), failing_call, count, failure);)
        failing_call++;
    assert_at_least((int64_t)failing_call, 10);
    failing_call = 0;
}

static int name_the_failing_call(void **state) {
    (void)state;
    if (failing_call != 0)
        print_error("The failures began at driver call %llu.\n", (unsigned long long)failing_call);
    return 0;
}

static void one_driver_error_loses_nothing(void **state) {
    sweep(state, 1, TALLY_ERROR_DRIVER);
}

static void a_failed_rollback_loses_nothing(void **state) {
    sweep(state, 2, TALLY_ERROR_DRIVER);
    sweep(state, 3, TALLY_ERROR_DRIVER);
}

static void lasting_driver_errors_lose_nothing(void **state) {
    sweep(state, 1000000, TALLY_ERROR_DRIVER);
}

static void a_driver_out_of_memory_loses_nothing(void **state) {
    sweep(state, 1, TALLY_ERROR_OUT_OF_MEMORY);
    sweep(state, 1000000, TALLY_ERROR_OUT_OF_MEMORY);
}

int main(void) {
    struct CMUnitTest driver_failures[] = {
        ON_BOTH_SIMS(one_driver_error_loses_nothing),
        ON_BOTH_SIMS(a_failed_rollback_loses_nothing),
        ON_BOTH_SIMS(lasting_driver_errors_lose_nothing),
        ON_BOTH_SIMS(a_driver_out_of_memory_loses_nothing),
    };
    for (size_t i = 0; i < COUNT_OF(driver_failures); i++)
        driver_failures[i].teardown_func = name_the_failing_call;
    return cmocka_run_group_tests(driver_failures, NULL, NULL);
}
