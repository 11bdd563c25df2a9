/* Calls made while a thread or the process ends, or after the library was unloaded. */
#include "support/rig.h"
#include "support/scratch.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tallyheap/events.h>
#include <tallyheap/scopes.h>
#include <unistd.h>

enum { FREED_AT_THE_END = 43 };
static void *left_over;

static void free_and_grow(void *block) {
    require_ok(tally_default_free(block));
    require_ok(tally_default_alloc(TALLY_CPU, 64 * MIB, 0, NULL, &block));
    memset(block, 1, KIB);
    require_ok(tally_default_free(block));
}

/* The lowest priority runs after the library's own destructors. */
__attribute__((destructor(101))) static void free_last_of_all(void) {
    if (left_over != NULL) {
        free_and_grow(left_over);
        _exit(FREED_AT_THE_END);
    }
}

static void a_destructor_may_free_after_the_librarys_own_have_run(void **state) {
    (void)state;
    const pid_t child = fork_mortal();
    if (child == 0) {
        require_ok(tally_record_start(scratch_path("end.tally"), NULL));
        require_ok(tally_default_alloc(TALLY_CPU, KIB, 0, NULL, &left_over));
        exit(0);
    }
    assert_is(status_of_child(child), FREED_AT_THE_END << 8);
}

static void exit_at_once(void *context, const tally_event *event) {
    (void)context;
    if (event->kind == TALLY_EVENT_ALLOC)
        exit(0);
}

static void a_callback_may_exit(void **state) {
    (void)state;
    const pid_t child = fork_mortal();
    if (child == 0) {
        tally_subscription *subscription = NULL;
        require_ok(tally_record_start(scratch_path("exit.tally"), NULL));
        require_ok(tally_subscribe(NULL, exit_at_once, NULL, &subscription));
        free_and_grow(NULL);
        _exit(1);
    }
    assert_is(status_of_child(child), 0);
}

static pthread_key_t block_key;
static pthread_barrier_t tagged;

static void *tag_and_leave(void *pool) {
    void *block = NULL;
    require_ok(tally_default_alloc(TALLY_CPU, KIB, 0, NULL, &block));
    require(pthread_setspecific(block_key, block) == 0);
    require_ok(tally_set_thread_tag(pool, "leaving", NULL));
    pthread_barrier_wait(&tagged);
    return NULL;
}

static void threads_may_free_as_they_end_while_their_tags_pool_is_destroyed(void **state) {
    (void)state;
    pthread_t threads[4];
    require(pthread_key_create(&block_key, free_and_grow) == 0);
    require(pthread_barrier_init(&tagged, NULL, COUNT_OF(threads) + 1) == 0);
    for (int round = 0; round < 100; round++) {
        tally_allocator *pool = NULL;
        assert_ok(tally_pool_create(TALLY_CPU, NULL, &pool));
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            require(pthread_create(&threads[i], NULL, tag_and_leave, pool) == 0);
        pthread_barrier_wait(&tagged);
        assert_ok(tally_allocator_destroy(pool));
        for (size_t i = 0; i < COUNT_OF(threads); i++)
            require(pthread_join(threads[i], NULL) == 0);
    }
    assert_ok(tally_device_close(TALLY_CPU));
}

#define LOADED(library, name) (__extension__(__typeof__(name) *) dlsym(library, #name))

static void *load_allocate_and_unload(void *unused) {
    (void)unused;
    void *library = dlopen(SHARED_LIBRARY, RTLD_NOW);
    require(library != NULL);
    tally_allocator *pool = NULL;
    void *block = NULL;
    require_ok(LOADED(library, tally_default_allocator)(TALLY_CPU, &pool));
    require_ok(LOADED(library, tally_set_thread_tag)(pool, "plugin", NULL));
    require_ok(LOADED(library, tally_alloc)(pool, KIB, 0, NULL, &block));
    require(dlclose(library) == 0);
    return block;
}

/* The thread's exit and the fork both run code of the library. */
static void blocks_and_books_outlast_dlclose(void **state) {
    (void)state;
    pthread_t thread;
    void *block = NULL;
    require(pthread_create(&thread, NULL, load_allocate_and_unload, NULL) == 0);
    require(pthread_join(thread, &block) == 0);
    const pid_t child = fork_mortal();
    if (child == 0)
        _exit(0);
    assert_is(status_of_child(child), 0);
    memset(block, 1, KIB);
    void *library = dlopen(SHARED_LIBRARY, RTLD_NOW);
    assert_non_null(library);
    assert_ok(LOADED(library, tally_default_free)(block));
}

int main(void) {
    (void)scratch_folder();
    const struct CMUnitTest endings[] = {
        cmocka_unit_test(a_destructor_may_free_after_the_librarys_own_have_run),
        cmocka_unit_test(a_callback_may_exit),
        cmocka_unit_test(threads_may_free_as_they_end_while_their_tags_pool_is_destroyed),
        cmocka_unit_test(blocks_and_books_outlast_dlclose),
    };
    return cmocka_run_group_tests(endings, NULL, NULL);
}
