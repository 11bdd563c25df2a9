/* Each wrong call gets its own status and a reason, and changes nothing. */
#include "support/rig.h"

#include <pthread.h>

#define assert_refused(r, status, call)                                                            \
    do {                                                                                           \
        const tally_stats before = stats_of((r).pool);                                             \
        assert_status(status, call);                                                               \
        assert_string_not_equal(tally_last_error(), "");                                           \
        assert_same_stats(stats_of((r).pool), before);                                             \
        rig_verify(&(r));                                                                          \
    } while (0)

static void zero_bytes_gives_null_and_is_not_counted(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    void *block = &r;
    assert_ok(tally_alloc(r.pool, 0, 0, NULL, &block));
    assert_null(block);
    assert_ok(tally_free(r.pool, NULL));
    assert_ok(tally_default_free(NULL));
    assert_same_stats(stats_of(r.pool), (tally_stats){0});
    rig_close(&r);
}

static void a_double_free_is_refused_even_after_the_block_merged(void **state) {
    const int64_t sizes[] = {4 * KIB, 4 * MIB};
    for (size_t size = 0; size < COUNT_OF(sizes); size++) {
        rig r = rig_open(backend_of(state), NULL, NULL);
        void *blocks[3];
        for (size_t i = 0; i < 3; i++)
            blocks[i] = must_alloc(r.pool, sizes[size]);
        for (size_t i = 0; i < 3; i++) {
            assert_ok(tally_free(r.pool, blocks[i]));
            for (size_t freed = 0; freed <= i; freed++)
                assert_refused(r, TALLY_ERROR_DOUBLE_FREE, tally_free(r.pool, blocks[freed]));
        }
        rig_close(&r);
    }
}

static void a_double_free_of_a_pending_block_is_refused(void **state) {
    rig r = rig_open(backend_of(state), "lag:1000", NULL);
    void *block = must_alloc_on(r.pool, 4 * MIB, S1);
    assert_ok(tally_declare_use(r.pool, block, S2));
    rig_write(&r, S2, block, 4 * MIB);
    assert_ok(tally_free(r.pool, block));
    assert_refused(r, TALLY_ERROR_DOUBLE_FREE, tally_free(r.pool, block));
    rig_close(&r);
}

static void an_unknown_pointer_is_refused(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_allocator *other;
    assert_ok(tally_pool_create(r.device, NULL, &other));
    void *foreign = must_alloc(other, 4 * KIB);
    char *block = must_alloc(r.pool, 4 * KIB);

    void *unknown[] = {&r, block + 1, block + 512, foreign, (void *)UINTPTR_MAX};
    for (size_t i = 0; i < COUNT_OF(unknown); i++) {
        const tally_stats stats = stats_of(r.pool);
        assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_free(r.pool, unknown[i]));
        assert_same_stats(stats_of(r.pool), stats);
    }
    assert_ok(tally_free(other, foreign));
    assert_ok(tally_allocator_destroy(other));
    if (r.backend != RIG_HOST)
        assert_refused(r, TALLY_ERROR_UNKNOWN_POINTER, tally_declare_use(r.pool, &r, S1));
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void an_overflowing_size_is_refused(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const uint64_t sizes[] = {UINT64_MAX, UINT64_MAX - 511, UINT64_MAX - PAGE, UINT64_C(1) << 63,
                              INT64_MAX};
    void *block = NULL;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_refused(r, TALLY_ERROR_SIZE_OVERFLOW,
                       tally_alloc(r.pool, sizes[i], 0, NULL, &block));
        assert_null(block);
    }
    rig_close(&r);
}

static void a_bad_alignment_is_refused(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 100);
    const uint64_t alignments[] = {3, 48, 513, 3 * MIB, UINT64_MAX};
    void *block = NULL;
    for (size_t i = 0; i < COUNT_OF(alignments); i++) {
        assert_refused(r, TALLY_ERROR_BAD_ALIGNMENT,
                       tally_alloc(r.pool, 100, alignments[i], NULL, &block));
        assert_null(block);
    }
    rig_close(&r);
}

static void null_arguments_are_refused(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const tally_status invalid = TALLY_ERROR_INVALID_ARGUMENT;
    tally_stats stats = TALLY_INIT(tally_stats);
    void *block;
    assert_refused(r, invalid, tally_alloc(r.pool, 100, 0, NULL, NULL));
    assert_refused(r, invalid, tally_get_stats(r.pool, NULL));
    assert_status(invalid, tally_alloc(NULL, 100, 0, NULL, &block));
    assert_status(invalid, tally_free(NULL, &r));
    assert_status(invalid, tally_declare_use(NULL, &r, S1));
    assert_status(invalid, tally_trim(NULL));
    assert_status(invalid, tally_verify(NULL));
    assert_status(invalid, tally_configure(NULL, "limit:none"));
    assert_status(invalid, tally_get_stats(NULL, &stats));
    assert_status(invalid, tally_reset_peaks(NULL));
    assert_status(invalid, tally_reset_cumulative(NULL));
    assert_status(invalid, tally_set_pressure_callback(NULL, NULL, NULL));
    assert_status(invalid, tally_pool_create(r.device, NULL, NULL));
    assert_status(invalid, tally_default_allocator(r.device, NULL));
    assert_status(invalid, tally_default_alloc(r.device, 100, 0, NULL, NULL));
    assert_status(invalid, tally_device_find(NULL, &r.device));
    assert_status(invalid, tally_device_find("cpu", NULL));
    assert_status(invalid, tally_host_alloc_zeroed(1, 1, NULL));
    assert_status(invalid, tally_host_resize(NULL, 1));
    assert_status(invalid, tally_last_oom(NULL));
    rig_close(&r);
}

static void a_pool_with_live_blocks_is_not_destroyed(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    warm_cache(r.pool, 30 * MIB);
    void *block = must_alloc(r.pool, 100);
    assert_refused(r, TALLY_ERROR_IN_USE, tally_allocator_destroy(r.pool));
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static void *fail_with_a_bad_alignment(void *pool) {
    void *block;
    require(tally_alloc(pool, 100, 3, NULL, &block) == TALLY_ERROR_BAD_ALIGNMENT);
    return NULL;
}

static void each_thread_keeps_its_own_error(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, NULL, NULL);
    assert_status(TALLY_ERROR_BAD_OPTION, tally_configure(r.pool, "colour:blue"));
    pthread_t thread;
    assert_is(pthread_create(&thread, NULL, fail_with_a_bad_alignment, r.pool), 0);
    assert_is(pthread_join(thread, NULL), 0);
    assert_contains(tally_last_error(), "colour");
    rig_close(&r);
}

static void every_status_has_a_name_of_its_own(void **state) {
    (void)state;
    assert_string_equal(tally_status_name(TALLY_ERROR_OUT_OF_MEMORY), "out_of_memory");
    /* The range takes in one value that is no status. */
    for (tally_status status = -1; status <= TALLY_ERROR_CORRUPT; status++)
        for (tally_status other = -1; other < status; other++)
            assert_string_not_equal(tally_status_name(status), tally_status_name(other));
}

int main(void) {
    const struct CMUnitTest errors[] = {
        ON_ALL_BACKENDS(zero_bytes_gives_null_and_is_not_counted),
        ON_ALL_BACKENDS(a_double_free_is_refused_even_after_the_block_merged),
        ON_BOTH_SIMS(a_double_free_of_a_pending_block_is_refused),
        ON_ALL_BACKENDS(an_unknown_pointer_is_refused),
        ON_ALL_BACKENDS(an_overflowing_size_is_refused),
        ON_ALL_BACKENDS(a_bad_alignment_is_refused),
        ON_ALL_BACKENDS(null_arguments_are_refused),
        ON_ALL_BACKENDS(a_pool_with_live_blocks_is_not_destroyed),
        cmocka_unit_test(each_thread_keeps_its_own_error),
        cmocka_unit_test(every_status_has_a_name_of_its_own),
    };
    return cmocka_run_group_tests(errors, NULL, NULL);
}
