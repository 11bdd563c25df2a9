/* What a replay asks of the simulated device, and what it makes of a misuse. */
#include "analysis/replay/replay.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <tallyheap/sim.h>

static const uint64_t WIDE_STREAM = UINT64_C(0x55aa00001000);

typedef struct launch {
    uint64_t stream, size;
} launch;

static launch launches[16];
static size_t launch_count;
static size_t stray_launch; /* after this many launches, one more touches unmapped memory */

/* The linker gives these names. */
__typeof__(tally_sim_launch) __real_tally_sim_launch, __wrap_tally_sim_launch;

tally_status __wrap_tally_sim_launch(tally_device device, tally_stream stream, int32_t access,
                                     const void *pointer, uint64_t size) {
    launches[launch_count++ % TH_COUNT(launches)] = (launch){th_address_of(stream), size};
    if (launch_count == stray_launch)
        (void)__real_tally_sim_launch(device, stream, access, th_pointer_to(512), 1);
    return __real_tally_sim_launch(device, stream, access, pointer, size);
}

static th_trace trace;
static th_script script;
static const th_replay_options OPTIONS = {
    .virtual_memory = true, .capacity = TH_GIB, .passes = 2, .lag = 1000};

static int make_trace(void **state) {
    (void)state;
    launch_count = stray_launch = 0;
    size_t kept = th_trace_add_block(&trace, (th_trace_block){.size = 100});
    size_t brief =
        th_trace_add_block(&trace, (th_trace_block){.size = 3 * TH_MIB, .stream = WIDE_STREAM});
    th_trace_add_event(&trace, (th_trace_event){TH_EVENT_INHERIT, kept, 0, 0});
    th_trace_add_event(&trace, (th_trace_event){TH_EVENT_ALLOC, brief, 0, 0});
    th_trace_add_event(&trace, (th_trace_event){TH_EVENT_FREE, brief, 1, 0});
    th_message error;
    if (!th_trace_measure(&trace, &error))
        return 1;
    script = th_script_of(&trace, TH_WHOLE_TRACE);
    return 0;
}

static int release_trace(void **state) {
    (void)state;
    th_script_release(&script);
    th_trace_release(&trace);
    return 0;
}

static void each_event_touches_its_block_on_its_stream(void **state) {
    (void)state;
    th_replay replay = th_replay_script(&script, OPTIONS);
    assert_int_equal(replay.outcome, TH_REPLAY_COMPLETED);
    const launch pass[] = {
        {0, 100}, {WIDE_STREAM, 3 * TH_MIB}, {WIDE_STREAM, 3 * TH_MIB}, {0, 100}};
    assert_int_equal(launch_count, 2 * TH_COUNT(pass));
    assert_memory_equal(launches, pass, sizeof pass);
    assert_memory_equal(launches + TH_COUNT(pass), pass, sizeof pass);
    th_replay_release(&replay);
}

static void a_misuse_fails_the_replay_though_every_call_succeeded(void **state) {
    (void)state;
    stray_launch = 6;
    th_replay replay = th_replay_script(&script, OPTIONS);
    assert_int_equal(replay.outcome, TH_REPLAY_FAULT);
    assert_non_null(strstr(replay.error.text, "in pass 2"));
    th_replay_release(&replay);
}

static void a_misuse_fails_the_search_for_a_capacity(void **state) {
    (void)state;
    stray_launch = 10;
    th_fit fit;
    th_message error;
    assert_false(th_find_capacity(&script, OPTIONS, &fit, &error));
    assert_non_null(strstr(error.text, "with --capacity"));
}

static void books_that_disagree_with_the_trace_fail_the_replay(void **state) {
    (void)state;
    script.as_recorded.requested_bytes++;
    th_replay replay = th_replay_script(&script, OPTIONS);
    assert_int_equal(replay.outcome, TH_REPLAY_FAULT);
    assert_non_null(strstr(replay.error.text, "peak requested"));
    th_replay_release(&replay);
}

#define WITH_TRACE(test) cmocka_unit_test_setup_teardown(test, make_trace, release_trace)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_TRACE(each_event_touches_its_block_on_its_stream),
        WITH_TRACE(a_misuse_fails_the_replay_though_every_call_succeeded),
        WITH_TRACE(a_misuse_fails_the_search_for_a_capacity),
        WITH_TRACE(books_that_disagree_with_the_trace_fail_the_replay),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
