/* Live bytes by purpose. */
#include "pool/core/state.h"
#include "support/rig.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <tallyheap/scopes.h>

/* Also checks that the tags add up to the books. */
static tally_tag_stats tag_of(tally_allocator *pool, const char *name) {
    tally_tag_stats tags[8] = {TALLY_INIT(tally_tag_stats)};
    tally_tag_stats found = {0};
    uint64_t count = 0;
    int64_t sum = 0;
    assert_ok(tally_get_tag_stats(pool, tags, COUNT_OF(tags), &count));
    assert_at_most((int64_t)count, COUNT_OF(tags));
    for (size_t i = 0; i < count; i++) {
        sum += tags[i].requested_bytes;
        found = strcmp(tags[i].name, name) == 0 ? tags[i] : found;
    }
    assert_is(sum, stats_of(pool).requested.all.current);
    assert_non_null(found.name);
    return found;
}

static void blocks_keep_the_tag_that_they_were_allocated_under(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const char *previous = NULL;
    char name[] = "weights";
    void *blocks[4] = {must_alloc(r.pool, 7)};
    warm_cache(r.pool, 4 * MIB);
    assert_ok(tally_set_thread_tag(r.pool, name, &previous));
    assert_string_equal(previous, TALLY_UNTAGGED);
    name[0] = '?';
    blocks[1] = must_alloc(r.pool, 4 * MIB);
    assert_ok(tally_set_thread_tag(r.pool, "kv_cache", &previous));
    blocks[2] = must_alloc(r.pool, 64 * MIB);
    assert_ok(tally_set_thread_tag(r.pool, previous, NULL));
    blocks[3] = must_alloc(r.pool, 1000);
    assert_ok(tally_set_thread_tag(r.pool, NULL, NULL));
    rig_verify(&r);

    assert_is(tag_of(r.pool, "weights").blocks, 2);
    assert_is(tag_of(r.pool, "weights").requested_bytes, 4 * MIB + 1000);
    assert_is(tag_of(r.pool, "weights").allocated_bytes, 4 * MIB + 1024);
    assert_is(tag_of(r.pool, "kv_cache").requested_bytes, 64 * MIB);
    assert_is(tag_of(r.pool, TALLY_UNTAGGED).requested_bytes, 7);
    assert_is(tag_of(r.pool, TALLY_UNTAGGED).peak_requested_bytes, TALLY_UNSET);

    free_all(r.pool, blocks, 4);
    warm_cache(r.pool, 64 * MIB);
    assert_is(tag_of(r.pool, "kv_cache").blocks, 0);
    assert_is(tag_of(r.pool, "kv_cache").peak_allocated_bytes, 64 * MIB);
    assert_ok(tally_reset_peaks(r.pool));
    assert_is(tag_of(r.pool, "kv_cache").peak_allocated_bytes, 0);
    assert_is(tag_of(r.pool, "kv_cache").peak_requested_bytes, 0);
    rig_close(&r);
}

static void a_live_block_moves_between_tags(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    char *block = must_alloc(r.pool, MIB);
    assert_ok(tally_set_block_tag(r.pool, block, "a"));
    assert_ok(tally_set_block_tag(r.pool, block, "b"));
    assert_ok(tally_set_block_tag(r.pool, block, "b"));
    assert_is(tag_of(r.pool, "a").requested_bytes, 0);
    assert_is(tag_of(r.pool, "b").peak_requested_bytes, MIB);
    assert_ok(tally_set_block_tag(r.pool, block, TALLY_UNTAGGED));
    assert_is(tag_of(r.pool, TALLY_UNTAGGED).requested_bytes, MIB);

    assert_ok(tally_set_block_tag(r.pool, NULL, "a"));
    assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_set_block_tag(r.pool, block + 1, "a"));
    assert_ok(tally_free(r.pool, block));
    assert_status(TALLY_ERROR_DOUBLE_FREE, tally_set_block_tag(r.pool, block, "a"));
    assert_is(tag_of(r.pool, "a").blocks + tag_of(r.pool, "b").blocks, 0);
    rig_close(&r);
}

static void a_pending_block_has_left_its_tag(void **state) {
    rig r = rig_open(backend_of(state), "lag:100", NULL);
    void *block = must_alloc_on(r.pool, MIB, S1);
    assert_ok(tally_declare_use(r.pool, block, S2));
    assert_ok(tally_set_block_tag(r.pool, block, "a"));
    rig_write(&r, S2, block, MIB);
    assert_ok(tally_free(r.pool, block));
    assert_is(stats_of(r.pool).pending.all.current, MIB);
    assert_is(tag_of(r.pool, "a").blocks, 0);
    assert_ok(tally_trim(r.pool));
    assert_is(tag_of(r.pool, "a").blocks, 0);
    rig_close(&r);
}

typedef struct worker {
    tally_allocator *pool;
    const char *tag;
    void *kept;
} worker;

/* It exits with its tag still set. */
static void *work_under_a_tag(void *argument) {
    worker *self = argument;
    require_ok(tally_set_thread_tag(self->pool, self->tag, NULL));
    for (int round = 0; round < 2000; round++) {
        require_ok(tally_free(self->pool, self->kept));
        require_ok(tally_alloc(self->pool, 4096, 0, NULL, &self->kept));
    }
    return NULL;
}

static void each_thread_has_its_own_tag(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    worker workers[] = {{r.pool, "a", NULL}, {r.pool, "b", NULL}, {r.pool, NULL, NULL}};
    pthread_t threads[COUNT_OF(workers)];
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        assert_is(pthread_create(&threads[i], NULL, work_under_a_tag, &workers[i]), 0);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        assert_is(pthread_join(threads[i], NULL), 0);
    assert_is(tag_of(r.pool, "a").peak_requested_bytes, 4096);
    assert_is(tag_of(r.pool, "b").peak_requested_bytes, 4096);
    assert_is(tag_of(r.pool, TALLY_UNTAGGED).requested_bytes, 4096);
    assert_is(th_pool_beneath(r.pool)->account.slow_path_reasons & TH_SLOW_VIEW_COUNTERS, 0);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        assert_ok(tally_free(r.pool, workers[i].kept));
    rig_close(&r);
}

static void the_warm_path_is_left_only_while_a_tag_is_set_or_a_block_is_pending(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    const th_pool *pool = th_pool_beneath(r.pool);
    tally_scope *scope = NULL;
    assert_ok(tally_scope_open(r.pool, &scope));
    assert_is(pool->account.slow_path_reasons, 0);
    assert_ok(tally_set_thread_tag(r.pool, "a", NULL));
    void *block = must_alloc_on(r.pool, MIB, S1);
    assert_is(pool->account.slow_path_reasons, TH_SLOW_VIEW_COUNTERS);
    assert_ok(tally_set_thread_tag(r.pool, NULL, NULL));
    assert_is(pool->account.slow_path_reasons, 0);
    assert_ok(tally_declare_use(r.pool, block, S2));
    assert_ok(tally_free(r.pool, block));
    assert_is(pool->account.slow_path_reasons, TH_SLOW_VIEW_COUNTERS);
    assert_ok(tally_trim(r.pool));
    assert_is(pool->account.slow_path_reasons, 0);
    assert_ok(tally_scope_close(scope, NULL));
    rig_close(&r);
}

static void a_tag_ends_with_its_allocator(void **state) {
    for (int round = 0; round < 3; round++) {
        rig r = rig_open(backend_of(state), NULL, NULL);
        const char *previous = NULL;
        assert_ok(tally_set_thread_tag(r.pool, "left set", &previous));
        assert_string_equal(previous, TALLY_UNTAGGED);
        rig_close(&r);
    }
}

static void a_refused_name_leaves_the_tag_as_it_was(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    char name[257] = {0};
    memset(name, 'x', 256);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_set_thread_tag(r.pool, name, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_set_thread_tag(r.pool, "", NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_set_thread_tag(NULL, "a", NULL));
    for (int i = 1; i <= 1024; i++) {
        snprintf(name, sizeof name, "%0255d", i);
        assert_ok(tally_set_thread_tag(r.pool, name, NULL));
    }
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_set_thread_tag(r.pool, "one more", NULL));
    assert_contains(tally_last_error(), "1024 tags");
    const char *previous = NULL;
    assert_ok(tally_set_thread_tag(r.pool, NULL, &previous));
    assert_string_equal(previous, name);
    rig_close(&r);
}

static void the_list_honours_the_callers_capacity_and_struct_size(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    assert_ok(tally_set_thread_tag(r.pool, "a", NULL));
    assert_ok(tally_set_thread_tag(r.pool, "b", NULL));
    uint64_t count = 0;
    assert_ok(tally_get_tag_stats(r.pool, NULL, 0, &count));
    assert_is((int64_t)count, 3);
    struct {
        uint64_t struct_size;
        const char *name;
    } older[8] = {{sizeof older[0], NULL}};
    assert_ok(tally_get_tag_stats(r.pool, (void *)older, 2, &count));
    assert_string_equal(older[1].name, "a");
    assert_is((int64_t)older[2].struct_size, 0);
    tally_tag_stats unsized[3] = {0};
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_tag_stats(r.pool, unsized, 3, &count));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_tag_stats(r.pool, NULL, 3, &count));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_get_tag_stats(r.pool, NULL, 0, NULL));
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_BACKENDS(blocks_keep_the_tag_that_they_were_allocated_under),
        ON_ALL_BACKENDS(a_live_block_moves_between_tags),
        ON_BOTH_SIMS(a_pending_block_has_left_its_tag),
        ON_BACKEND(each_thread_has_its_own_tag, RIG_HOST, "host"),
        ON_BACKEND(the_warm_path_is_left_only_while_a_tag_is_set_or_a_block_is_pending, RIG_SIM,
                   "sim"),
        ON_BACKEND(a_tag_ends_with_its_allocator, RIG_HOST, "host"),
        ON_BACKEND(a_refused_name_leaves_the_tag_as_it_was, RIG_HOST, "host"),
        ON_BACKEND(the_list_honours_the_callers_capacity_and_struct_size, RIG_HOST, "host"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
