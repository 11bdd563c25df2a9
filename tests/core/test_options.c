/* Options, through the API and through TALLYHEAP_CONF. */
#include "support/rig.h"

#include <stdlib.h>

static const struct {
    const char *options, *culprit;
} bad_options[] = {
    {"colour:blue", "colour"},
    {"limit:1GiB,cache_limt:0", "cache_limt"},
    {"limit:lots", "lots"},
    {"limit:-1", "-1"},
    {"limit:12parsecs", "12parsecs"},
    {"limit:99999999999999999999", "99999999999999999999"},
    {"limit:", "limit"},
    {"limit", "limit"},
    {"limit=1GiB", "limit"},
    {"host_wait:perhaps", "perhaps"},
};

/* The limit in force, as an out-of-memory report gives it. */
static int64_t limit_of(tally_allocator *pool) {
    void *block;
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_alloc(pool, 1000 * GIB, 0, NULL, &block));
    tally_oom oom = TALLY_INIT(tally_oom);
    assert_ok(tally_last_oom(&oom));
    return oom.limit_bytes;
}

static int clear_environment(void **state) {
    (void)state;
    return unsetenv("TALLYHEAP_CONF");
}

static void sizes_take_units_and_spaces(void **state) {
    (void)state;
    const struct {
        const char *options;
        int64_t limit;
    } cases[] = {{"limit:4096", 4096},
                 {"limit:512MiB", 512 * MIB},
                 {"limit:24GiB", 24 * GIB},
                 {"limit:8GB", 8000000000},
                 {"host_wait: True, limit: 2GiB", 2 * GIB},
                 {"", 2 * GIB},
                 {"limit:none", TALLY_UNSET}};
    rig r = rig_open(RIG_SIM, NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(tally_configure(r.pool, cases[i].options));
        assert_is(limit_of(r.pool), cases[i].limit);
    }
    rig_close(&r);
}

static void a_bad_option_is_named_and_none_is_applied(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, "limit:64MiB");
    for (size_t i = 0; i < COUNT_OF(bad_options); i++) {
        assert_status(TALLY_ERROR_BAD_OPTION, tally_configure(r.pool, bad_options[i].options));
        assert_contains(tally_last_error(), bad_options[i].culprit);
        assert_is(limit_of(r.pool), 64 * MIB);

        tally_allocator *pool;
        assert_status(TALLY_ERROR_BAD_OPTION,
                      tally_pool_create(r.device, bad_options[i].options, &pool));
        assert_contains(tally_last_error(), bad_options[i].culprit);
    }
    rig_close(&r);
}

static void virtual_memory_can_be_switched_off(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, "virtual_memory:False");
    warm_cache(r.pool, 4 * MIB);
    assert_is(rig_report(&r).allocate_calls, 1);
    assert_is(rig_report(&r).reserve_calls, 0);
    rig_close(&r);
}

static void a_lowered_limit_spares_live_blocks_and_stops_growth(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *block = must_alloc(r.pool, 48 * MIB);
    assert_ok(tally_configure(r.pool, "limit:32MiB"));
    rig_write(&r, NULL, block, 48 * MIB);
    expect_oom(r.pool, 16 * MIB, NULL, TALLY_OOM_OVER_LIMIT);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void the_environment_configures_every_allocator(void **state) {
    (void)state;
    setenv("TALLYHEAP_CONF", "limit:64MiB", 1);
    rig r = rig_open(RIG_SIM, NULL, NULL);
    assert_is(limit_of(r.pool), 64 * MIB);
    tally_allocator *shared;
    assert_ok(tally_default_allocator(r.device, &shared));
    assert_is(limit_of(shared), 64 * MIB);
    rig_close(&r);
}

static void a_pools_own_options_override_the_environment_key_by_key(void **state) {
    (void)state;
    setenv("TALLYHEAP_CONF", "limit:64MiB,cache_limit:0", 1);
    rig r = rig_open(RIG_SIM, NULL, "limit:128MiB");
    assert_is(limit_of(r.pool), 128 * MIB);
    warm_cache(r.pool, 4 * MIB);
    assert_is(committed_of(r.pool), 0);
    rig_close(&r);
}

static void a_bad_environment_is_named(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(bad_options); i++) {
        setenv("TALLYHEAP_CONF", bad_options[i].options, 1);
        void *block;
        assert_status(TALLY_ERROR_BAD_OPTION, tally_default_alloc(TALLY_CPU, 1, 0, NULL, &block));
        assert_contains(tally_last_error(), "TALLYHEAP_CONF");
        assert_contains(tally_last_error(), bad_options[i].culprit);
    }
    unsetenv("TALLYHEAP_CONF");
    tally_allocator *shared;
    assert_ok(tally_default_allocator(TALLY_CPU, &shared));
}

int main(void) {
    const struct CMUnitTest options[] = {
        /* First, since only an allocator that does not exist yet reads the environment. */
        cmocka_unit_test_teardown(a_bad_environment_is_named, clear_environment),
        cmocka_unit_test(sizes_take_units_and_spaces),
        cmocka_unit_test(a_bad_option_is_named_and_none_is_applied),
        cmocka_unit_test(virtual_memory_can_be_switched_off),
        ON_BOTH_SIMS(a_lowered_limit_spares_live_blocks_and_stops_growth),
        cmocka_unit_test_teardown(the_environment_configures_every_allocator, clear_environment),
        cmocka_unit_test_teardown(a_pools_own_options_override_the_environment_key_by_key,
                                  clear_environment),
    };
    return cmocka_run_group_tests(options, NULL, NULL);
}
