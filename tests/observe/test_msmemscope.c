/* What msMemScope concludes from our calls. The recording tool is linked in, and plays it. */
#include "support/rig.h"
#include "tool_model.h"

#include <tallyheap/events.h>

uint64_t mstxRangeStartA(const char *name, void *stream);
void mstxRangeEnd(uint64_t step);

static rig open_rig(void) {
    return rig_open(RIG_SIM, NULL, "annotate:msmemscope");
}

static void use_workspace(tally_allocator *pool, int64_t size) {
    void *scratch = NULL;
    assert_ok(tally_workspace_acquire(pool, S1, (uint64_t)size, &scratch));
    assert_is(
        (int64_t)ranges_covered(&tool.workspaces, (range){(uintptr_t)scratch, (uint64_t)size}),
        size);
    assert_ok(tally_workspace_release(pool, S1));
    assert_is(ranges_total(&tool.workspaces), 0);
}

static void a_program_keeps_its_steps_and_only_a_real_leak_is_found(void **state) {
    (void)state;
    rig r = open_rig();
    void *kept[2] = {NULL};
    for (int step = 1; step <= 6; step++) {
        const uint64_t range_id = mstxRangeStartA("step start", NULL);
        if (step == 1 || step == 5)
            kept[step == 5] = must_alloc(r.pool, step == 1 ? 100 * MIB : 3 * MIB);
        use_workspace(r.pool, step * 4 * MIB);
        assert_ok(tally_step(TALLY_EVENT_IS_AUTOMATIC));
        assert_ok(tally_step(0));
        mstxRangeEnd(range_id);
        assert_is(tool.steps_begun, step);
        assert_is(tool.leaked_bytes, step == 6 ? 3 * MIB : 0);
    }
    free_all(r.pool, kept, COUNT_OF(kept));
    rig_close(&r);
}

static void a_workspace_moves_its_bytes_to_its_own_total_until_a_trim(void **state) {
    (void)state;
    rig r = open_rig();
    const int64_t regions = tool.regions_ever;
    use_workspace(r.pool, 6 * MIB);
    use_workspace(r.pool, MIB);
    assert_is(tool.regions_ever, regions);
    assert_is(tool.workspace_total, 6 * MIB);
    assert_is(tool.reserved_total, committed_of(r.pool) - 6 * MIB);
    assert_ok(tally_trim(r.pool));
    assert_true(tool.workspace_total == 0 && tool.reserved_total == 0);
    rig_close(&r);
}

/* Such an allocator, like torch_npu's, speaks to the tool itself. */
static void an_observed_allocator_is_not_reported(void **state) {
    (void)state;
    tally_device device = 0;
    tally_allocator *built_in = NULL;
    tally_observer *observer = NULL;
    assert_ok(tally_sim_open(NULL, &device));
    assert_ok(tally_default_allocator(device, &built_in));
    assert_ok(tally_configure(built_in, "annotate:msmemscope"));
    const int64_t regions = tool.regions_ever;
    tool.reserved_total = tool.workspace_total = 77;
    assert_ok(tally_observer_create(device, "theirs", &observer));
    const uint32_t kinds[] = {TALLY_EVENT_MAP, TALLY_EVENT_ALLOC};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        const tally_event event = {sizeof event, kinds[i], .address = GIB, .size = MIB,
                                   .requested = MIB};
        assert_ok(tally_observer_report(observer, &event));
    }
    assert_is(stats_of(built_in).allocated.all.current, MIB);
    assert_ok(tally_observer_destroy(observer));
    assert_is(tool.regions_ever, regions);
    assert_true(tool.reserved_total == 77 && tool.workspace_total == 77);
    assert_ok(tally_device_close(device));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_keeps_its_steps_and_only_a_real_leak_is_found),
        cmocka_unit_test(a_workspace_moves_its_bytes_to_its_own_total_until_a_trim),
        cmocka_unit_test(an_observed_allocator_is_not_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
