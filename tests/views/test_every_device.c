/* Scope sets and the common tag, which reach devices that open later. */
#include "support/rig.h"

#include <pthread.h>
#include <string.h>
#include <tallyheap/allocator.h>
#include <tallyheap/scopes.h>

enum { THREADS = 4, ROUNDS = 200 };

static void add_allocs(void *sum, const char *device, const tally_scope_stats *stats) {
    *(int64_t *)sum += strncmp(device, "sim:", 4) == 0 ? stats->num_allocs : 0;
}

static int64_t tagged_blocks(tally_allocator *pool, const char *name) {
    tally_tag_stats tags[8] = {TALLY_INIT(tally_tag_stats)};
    uint64_t count = 0;
    require_ok(tally_get_tag_stats(pool, tags, COUNT_OF(tags), &count));
    for (size_t i = 0; i < count; i++)
        if (strcmp(tags[i].name, name) == 0)
            return tags[i].blocks;
    return 0;
}

/* It ends with its tag still set. */
static void *use_new_devices(void *name) {
    for (int round = 0; round < ROUNDS; round++) {
        tally_device device = 0;
        tally_allocator *pool = NULL;
        tally_scope_set *set = NULL;
        void *block = NULL;
        int64_t allocs = 0;
        require_ok(tally_set_common_tag(NULL));
        require_ok(tally_set_common_tag(name));
        require_ok(tally_scope_set_open(&set));
        require_ok(tally_sim_open(NULL, &device));
        require_ok(tally_default_allocator(device, &pool));
        require_ok(tally_alloc(pool, 512, 0, NULL, &block));
        require(tagged_blocks(pool, name) == 1);
        require_ok(tally_free(pool, block));
        require_ok(tally_device_close(device));
        require_ok(tally_scope_set_close(set, add_allocs, &allocs));
        require(allocs >= 1);
    }
    return NULL;
}

static void no_block_is_missed_while_threads_open_and_close_devices(void **state) {
    (void)state;
    char names[THREADS][2] = {"a", "b", "c", "d"};
    pthread_t threads[THREADS];
    tally_scope_set *set = NULL;
    int64_t allocs = 0;
    assert_ok(tally_scope_set_open(&set));
    for (int i = 0; i < THREADS; i++)
        assert_is(pthread_create(&threads[i], NULL, use_new_devices, names[i]), 0);
    for (int i = 0; i < THREADS; i++)
        assert_is(pthread_join(threads[i], NULL), 0);
    assert_ok(tally_scope_set_close(set, add_allocs, &allocs));
    assert_is(allocs, (int64_t)THREADS * ROUNDS);
}

static void *destroy(void *pool) {
    require_ok(tally_allocator_destroy(pool));
    return NULL;
}

/* The pool's owner does not know that a set measures it, and so cannot avoid this race. */
static void a_former_default_may_be_destroyed_while_a_set_closes(void **state) {
    (void)state;
    tally_device device = 0;
    assert_ok(tally_sim_open(NULL, &device));
    for (int round = 0; round < ROUNDS; round++) {
        tally_allocator *pool = NULL;
        tally_scope_set *set = NULL;
        assert_ok(tally_pool_create(device, NULL, &pool));
        assert_ok(tally_scope_set_open(&set));
        assert_ok(tally_set_device_override(device, pool, NULL));
        warm_cache(pool, 512);
        assert_ok(tally_set_device_override(device, NULL, NULL));
        pthread_t thread;
        int64_t allocs = 0;
        assert_is(pthread_create(&thread, NULL, destroy, pool), 0);
        assert_ok(tally_scope_set_close(set, add_allocs, &allocs));
        assert_is(pthread_join(thread, NULL), 0);
        assert_is(allocs, 1);
    }
    assert_ok(tally_device_close(device));
}

static void the_common_tag_leaves_further_pools_alone_and_survives_bad_calls(void **state) {
    (void)state;
    tally_allocator *pools[2] = {NULL};
    assert_ok(tally_set_common_tag("kept"));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_set_common_tag(""));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_set_open(NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_set_close(NULL, NULL, NULL));
    assert_ok(tally_pool_create(TALLY_CPU, NULL, &pools[0]));
    assert_ok(tally_default_allocator(TALLY_CPU, &pools[1]));
    for (int i = 0; i < 2; i++) {
        void *block = must_alloc(pools[i], 512);
        assert_is(tagged_blocks(pools[i], "kept"), i);
        assert_ok(tally_free(pools[i], block));
    }
    assert_ok(tally_set_common_tag(NULL));
    assert_ok(tally_allocator_destroy(pools[0]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_block_is_missed_while_threads_open_and_close_devices),
        cmocka_unit_test(a_former_default_may_be_destroyed_while_a_set_closes),
        cmocka_unit_test(the_common_tag_leaves_further_pools_alone_and_survives_bad_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
