/* Many threads on one pool, and forks beside them. The ThreadSanitizer build finds the races. */
#include "support/random.h"
#include "support/rig.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 8, ROUNDS = 1500, HELD = 8, STAMP_BYTES = 8 };

typedef struct crowd {
    rig r;
    atomic_bool done;
    atomic_uintptr_t next_worker;
    _Atomic(void *) mailbox; /* a block on its way to be freed by another thread */
} crowd;

typedef struct stamped {
    char *block;
    int64_t size;
    uint64_t stamp;
} stamped;

/* An overlap shows as a race on a simulated device, and as a spoiled stamp on the host. */
static void stamp(const rig *r, const stamped *held, tally_stream stream) {
    if (r->backend != RIG_HOST) {
        require_ok(tally_sim_launch(r->device, stream, TALLY_SIM_WRITE, held->block,
                                    (uint64_t)held->size));
        return;
    }
    memcpy(held->block, &held->stamp, STAMP_BYTES);
    memcpy(held->block + held->size - STAMP_BYTES, &held->stamp, STAMP_BYTES);
}

static void check_stamp_and_pass_on(crowd *shared, const stamped *held) {
    if (held->block && shared->r.backend == RIG_HOST) {
        require(memcmp(held->block, &held->stamp, STAMP_BYTES) == 0);
        require(memcmp(held->block + held->size - STAMP_BYTES, &held->stamp, STAMP_BYTES) == 0);
    }
    require_ok(tally_free(shared->r.pool, atomic_exchange(&shared->mailbox, held->block)));
}

static void *allocate_and_free(void *argument) {
    crowd *shared = argument;
    const uintptr_t number = atomic_fetch_add(&shared->next_worker, 1);
    tally_stream stream = stream_number(number / 2);
    uint64_t random = number;
    stamped held[HELD] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        stamped *slot = &held[random_below(&random, HELD)];
        check_stamp_and_pass_on(shared, slot);
        const int64_t size = random_size(&random, 22) + 2 * (int64_t)STAMP_BYTES;
        void *block;
        require_ok(tally_alloc(shared->r.pool, (uint64_t)size, 0, stream, &block));
        *slot = (stamped){block, size, random};
        stamp(&shared->r, slot, stream);
    }
    for (size_t i = 0; i < HELD; i++)
        check_stamp_and_pass_on(shared, &held[i]);
    return NULL;
}

static void *trim_and_read_the_books(void *argument) {
    crowd *shared = argument;
    while (!atomic_load(&shared->done)) {
        require_ok(tally_trim(shared->r.pool));
        tally_stats now = TALLY_INIT(tally_stats);
        require_ok(tally_get_stats(shared->r.pool, &now));
        require(now.committed.all.current ==
                now.allocated.all.current + now.pending.all.current + now.cached.all.current);
        require(now.blocks.all.current == now.num_allocs - now.num_frees);
        sched_yield();
    }
    return NULL;
}

static pthread_t start(void *(*work)(void *), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, work, argument) == 0);
    return thread;
}

static void eight_threads_allocate_and_free_while_a_ninth_trims(void **state) {
    crowd shared = {.r = rig_open(backend_of(state), "lag:50", NULL)};
    const pthread_t trimmer = start(trim_and_read_the_books, &shared);
    pthread_t workers[WORKERS];
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = start(allocate_and_free, &shared);
    for (size_t i = 0; i < WORKERS; i++)
        pthread_join(workers[i], NULL);
    atomic_store(&shared.done, true);
    pthread_join(trimmer, NULL);

    assert_ok(tally_free(shared.r.pool, atomic_load(&shared.mailbox)));
    const tally_stats stats = stats_of(shared.r.pool);
    assert_is(stats.allocated.all.current, 0);
    assert_is(stats.num_allocs, (int64_t)WORKERS * ROUNDS);
    assert_is(stats.num_frees, (int64_t)WORKERS * ROUNDS);
    rig_close(&shared.r);
}

/* On a full device each pool reaches into the others, which must not deadlock. */
static void *compete_for_the_device(void *argument) {
    const rig *r = argument;
    tally_allocator *pool;
    require_ok(tally_pool_create(r->device, NULL, &pool));
    for (int round = 0; round < 300; round++) {
        void *block = NULL;
        const tally_status status = tally_alloc(pool, 40 * MIB, 0, NULL, &block);
        require(status == TALLY_OK || status == TALLY_ERROR_OUT_OF_MEMORY);
        require_ok(tally_free(pool, block));
    }
    require_ok(tally_verify(pool));
    require_ok(tally_allocator_destroy(pool));
    return NULL;
}

static void pools_take_each_others_caches_at_the_same_time(void **state) {
    rig r = rig_open(backend_of(state), "capacity:64MiB", NULL);
    pthread_t rivals[4];
    for (size_t i = 0; i < COUNT_OF(rivals); i++)
        rivals[i] = start(compete_for_the_device, &r);
    for (size_t i = 0; i < COUNT_OF(rivals); i++)
        pthread_join(rivals[i], NULL);
    assert_is(rig_report(&r).used_bytes, 0);
    rig_close(&r);
}

static void use_pool_and_front_door(tally_allocator *pool) {
    void *own, *shared;
    require_ok(tally_alloc(pool, 4 * KIB, 0, NULL, &own));
    require_ok(tally_default_alloc(TALLY_CPU, 3 * MIB, 0, NULL, &shared));
    *(char *)own = *(char *)shared = 1;
    require_ok(tally_default_free(shared));
    require_ok(tally_free(pool, own));
}

static void *allocate_until_done(void *argument) {
    crowd *shared = argument;
    while (!atomic_load(&shared->done))
        use_pool_and_front_door(shared->r.pool);
    return NULL;
}

_Noreturn static void run_child(tally_allocator *pool, char *inherited) {
    alarm(30); /* turns a deadlock into a failure */
    require(*inherited == 'p');
    *inherited = 'c';
    use_pool_and_front_door(pool);
    require_ok(tally_free(pool, inherited));
    require_ok(tally_verify(pool));
    require_ok(tally_trim(pool));
    _exit(0);
}

static void a_child_forked_while_another_thread_allocates_has_a_private_heap(void **state) {
    (void)state;
    crowd shared = {.r = rig_open(RIG_HOST, NULL, NULL)};
    char *inherited = must_alloc(shared.r.pool, 4 * MIB);
    *inherited = 'p';
    /* Warm, so that no fork catches the thread in malloc, whose lock sanitizers leave held. */
    use_pool_and_front_door(shared.r.pool);
    const pthread_t busy = start(allocate_until_done, &shared);
    int child_status = 0;
    /* qemu keeps a record for each reserved page, so its forks take seconds. */
    const int rounds = IS_EMULATED ? 2 : 50;
    for (int round = 0; round < rounds && child_status == 0; round++) {
        const pid_t child = fork();
        if (child == 0)
            run_child(shared.r.pool, inherited);
        require(child > 0 && waitpid(child, &child_status, 0) == child);
    }
    atomic_store(&shared.done, true);
    pthread_join(busy, NULL);

    assert_is(child_status, 0);
    assert_is(*inherited, 'p');
    assert_ok(tally_free(shared.r.pool, inherited));
    rig_close(&shared.r);
}

int main(void) {
    const struct CMUnitTest threads[] = {
        ON_ALL_BACKENDS(eight_threads_allocate_and_free_while_a_ninth_trims),
        ON_BOTH_SIMS(pools_take_each_others_caches_at_the_same_time),
        cmocka_unit_test(a_child_forked_while_another_thread_allocates_has_a_private_heap),
    };
    return cmocka_run_group_tests(threads, NULL, NULL);
}
