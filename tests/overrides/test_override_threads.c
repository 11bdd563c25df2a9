/* Overrides and wrappers under threads and fork. */
#include "vendor.h"

#include <pthread.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, ROUNDS = 5000, BLOCK = 100 };

typedef struct crowd {
    pthread_t threads[THREADS];
    atomic_bool done;
    _Atomic int64_t granted;
    _Atomic(void *) passed_on;
} crowd;

static void start(crowd *shared, void *(*work)(void *)) {
    for (int i = 0; i < THREADS; i++)
        require(pthread_create(&shared->threads[i], NULL, work, shared) == 0);
}

static void finish(crowd *shared) {
    shared->done = true;
    for (int i = 0; i < THREADS; i++)
        require(pthread_join(shared->threads[i], NULL) == 0);
}

static void swap_a_block(crowd *shared) {
    char *block = from_front_door(TALLY_CPU, BLOCK);
    block[0] = 1;
    require(from_front_door(TALLY_CPU, 0) == NULL);
    shared->granted++;
    require_ok(tally_default_free(atomic_exchange(&shared->passed_on, block)));
}

static void *swap_for_all_rounds(void *shared) {
    for (int round = 0; round < ROUNDS; round++)
        swap_a_block(shared);
    return NULL;
}

static void *swap_until_done(void *argument) {
    crowd *shared = argument;
    for (int round = 1; !shared->done; round++) {
        swap_a_block(shared);
        if (round % 16 == 0)
            sched_yield();
    }
    return NULL;
}

static void counts_are_exact_under_eight_threads(void **state) {
    (void)state;
    tally_allocator *inner = counting_over(default_of(TALLY_CPU)), *outer = counting_over(inner);
    override_with(TALLY_CPU, outer);
    crowd shared = {0};
    start(&shared, swap_for_all_rounds);
    finish(&shared);
    assert_counts(outer, THREADS * ROUNDS, THREADS * ROUNDS - 1, BLOCK);
    assert_counts(inner, THREADS * ROUNDS, THREADS * ROUNDS - 1, BLOCK);
    assert_ok(tally_verify(outer));
    assert_ok(tally_default_free(shared.passed_on));
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
    assert_ok(tally_allocator_destroy(inner));
}

static void *take_and_give_back(void *argument) {
    crowd *shared = argument;
    for (int round = 0; round < ROUNDS; round++) {
        void *block = NULL;
        const tally_status status = tally_default_alloc(TALLY_CPU, BLOCK, 0, NULL, &block);
        require(status == TALLY_OK || status == TALLY_ERROR_OUT_OF_MEMORY);
        shared->granted += status == TALLY_OK;
        require_ok(tally_default_free(block));
    }
    return NULL;
}

static void racing_threads_never_pass_the_limit(void **state) {
    (void)state;
    tally_allocator *inner = counting_over(default_of(TALLY_CPU));
    tally_allocator *limit = limit_over(inner, 2 * BLOCK - 1);
    override_with(TALLY_CPU, limit);
    crowd shared = {0};
    start(&shared, take_and_give_back);
    finish(&shared);
    assert_is(counts_of(inner).peak_requested_bytes, BLOCK);
    assert_counts(limit, shared.granted, shared.granted, 0);
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
    assert_ok(tally_allocator_destroy(inner));
}

static void overrides_come_and_are_destroyed_while_eight_threads_allocate(void **state) {
    (void)state;
    tally_allocator *built_in = default_of(TALLY_CPU);
    const int64_t allocs_before = stats_of(built_in).num_allocs;
    vendor memory = {0};
    int64_t by_vendors = 0;
    crowd shared = {0};
    start(&shared, swap_until_done);
    for (int round = 0; round < 200; round++) {
        tally_allocator *fresh = round % 2 ? counting_over(built_in) : vendor_open(&memory);
        require_ok(tally_set_kind_override(TALLY_KIND_CPU, fresh, NULL));
        while (counts_of(fresh).num_allocs == 0)
            sched_yield();
        require_ok(tally_set_kind_override(TALLY_KIND_CPU, NULL, NULL));
        while (tally_allocator_destroy(fresh) == TALLY_ERROR_IN_USE)
            sched_yield();
        by_vendors += round % 2 ? 0 : counts_of(fresh).num_allocs;
    }
    finish(&shared);
    assert_ok(tally_default_free(shared.passed_on));
    assert_is(memory.closes, 100);
    assert_is(memory.live_bytes, 0);
    assert_is(stats_of(built_in).num_allocs - allocs_before + by_vendors, shared.granted);
    assert_is(stats_of(built_in).blocks.all.current, 0);
}

_Noreturn static void run_child(tally_allocator *counter, void *inherited) {
    alarm(30); /* turns a deadlock into a failure */
    const tally_counts before = counts_of(counter);
    require_ok(tally_default_free(from_front_door(TALLY_CPU, BLOCK)));
    require(override_with(TALLY_CPU, NULL) == counter);
    require_ok(tally_default_free(inherited));
    require(counts_of(counter).num_allocs == before.num_allocs + 1);
    require(counts_of(counter).requested_bytes == before.requested_bytes - 7);
    require_ok(tally_verify(counter));
    _exit(0);
}

static void a_forked_child_inherits_the_override_and_its_blocks(void **state) {
    (void)state;
    tally_allocator *counter = counting_over(default_of(TALLY_CPU));
    override_with(TALLY_CPU, counter);
    void *inherited = from_front_door(TALLY_CPU, 7);
    crowd shared = {0};
    start(&shared, swap_until_done);
    /* Warm, so that no fork catches a thread in malloc, whose lock sanitizers leave held. */
    while (shared.granted < 20000)
        sched_yield();
    int child_status = 0;
    for (int round = 0; round < 30 && child_status == 0; round++) {
        const pid_t child = fork();
        if (child == 0)
            run_child(counter, inherited);
        require(child > 0 && waitpid(child, &child_status, 0) == child);
    }
    finish(&shared);
    assert_is(child_status, 0);
    assert_ok(tally_default_free(inherited));
    assert_ok(tally_default_free(shared.passed_on));
    assert_ok(tally_allocator_destroy(override_with(TALLY_CPU, NULL)));
}

int main(void) {
    const struct CMUnitTest threads[] = {
        cmocka_unit_test(counts_are_exact_under_eight_threads),
        cmocka_unit_test(racing_threads_never_pass_the_limit),
        cmocka_unit_test(overrides_come_and_are_destroyed_while_eight_threads_allocate),
        cmocka_unit_test(a_forked_child_inherits_the_override_and_its_blocks),
    };
    return cmocka_run_group_tests(threads, NULL, NULL);
}
