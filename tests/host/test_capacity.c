/* A cgroup's limit as the CPU's capacity. */
#include "host/system.h"

#include <tallyheap/totals.h>
#include <tallyheap/views.h>

#define LIMIT (256 * MIB)

static void set_limit(const char *text) {
    put_file("/proc/self/cgroup", "0::/\n");
    put_file("/proc/self/mountinfo", "30 24 0:26 / /cgroup rw - cgroup2 cgroup2 rw\n");
    put_file("/cgroup/memory.max", text);
    put_file("/cgroup/memory.swap.max", "0\n");
    pass_seconds(1);
}

static void enter_container(void) {
    set_limit("268435456\n");
}

static void assert_capacity(tally_allocator *pool, int64_t expected) {
    tally_budget budget = TALLY_INIT(tally_budget);
    assert_ok(tally_get_budget(TALLY_CPU, TALLY_UNSET, 0, &budget));
    assert_is(budget.capacity_bytes, expected);
    assert_is(budget.available_bytes, expected - committed_of(pool));
    tally_xla_stats view;
    assert_ok(tally_get_xla_stats(pool, &view));
    assert_is(view.bytes_limit, expected);
}

static void the_budget_and_the_view_follow_the_limit(void **state) {
    warm_cache(*state, 8 * MIB);
    assert_capacity(*state, MACHINE_RAM + MACHINE_SWAP);
    enter_container();
    assert_capacity(*state, LIMIT);
    set_limit("1073741824\n");
    assert_capacity(*state, GIB);
}

static void a_request_that_would_be_killed_is_refused(void **state) {
    enter_container();
    assert_is(expect_oom(*state, LIMIT + MIB, NULL, TALLY_OOM_FULL).device_total_bytes, LIMIT);
    void *held = touched(*state, 160 * MIB, 1);
    expect_oom(*state, 128 * MIB, NULL, TALLY_OOM_FULL);
    assert_ok(tally_free(*state, held));
    warm_cache(*state, 128 * MIB);
}

typedef struct hoard {
    void *block;
    int calls;
} hoard;

static int32_t let_go(void *context, const tally_oom *oom) {
    (void)oom;
    hoard *self = context;
    const bool has_block = self->block != NULL;
    require_ok(tally_default_free(self->block));
    *self = (hoard){NULL, self->calls + 1};
    return has_block;
}

static void the_pressure_callback_hears_of_the_limit(void **state) {
    enter_container();
    hoard held = {touched(*state, 160 * MIB, 1), 0};
    assert_ok(tally_set_pressure_callback(*state, let_go, &held));
    assert_ok(tally_free(*state, touched(*state, 200 * MIB, 1)));
    assert_is(held.calls, 1);
    assert_at_most(resident_bytes(), LIMIT);
}

static void untouched_blocks_may_pass_the_limit(void **state) {
    enter_container();
    hoard nothing = {0};
    assert_ok(tally_set_pressure_callback(*state, let_go, &nothing));
    void *blocks[] = {must_alloc(*state, 200 * MIB), must_alloc(*state, 200 * MIB)};
    assert_is(nothing.calls, 1);
    free_all(*state, blocks, COUNT_OF(blocks));
}

static void the_cache_gives_way_to_a_lowered_limit(void **state) {
    assert_ok(tally_free(*state, touched(*state, LIMIT, 1)));
    enter_container();
    warm_cache(*state, 64);
    assert_between(resident_bytes(), LIMIT / 2, LIMIT - LIMIT / 16);
}

int main(void) {
    const struct CMUnitTest capacity[] = {
        ON_NEW_POOL(the_budget_and_the_view_follow_the_limit),
        ON_NEW_POOL(a_request_that_would_be_killed_is_refused),
        ON_NEW_POOL(the_pressure_callback_hears_of_the_limit),
        ON_NEW_POOL(untouched_blocks_may_pass_the_limit),
        ON_NEW_POOL(the_cache_gives_way_to_a_lowered_limit),
    };
    return cmocka_run_group_tests(capacity, NULL, NULL);
}
