/* Programs for test_recording.py: `recorded SCENE [FILE [OPTIONS]]`. Each prints its final books.
 */
#include "workload.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <tallyheap/events.h>
#include <tallyheap/scopes.h>

static const char *path, *options;

static void start(void) {
    if (path)
        require_ok(tally_record_start(path, options));
}

static void print_books(tally_allocator *pool) {
    const tally_stats stats = stats_of(pool);
    printf("{\"requested\": %" PRId64 ", \"allocated\": %" PRId64 ", \"pending\": %" PRId64
           ", \"committed\": %" PRId64 ", \"allocs\": %" PRId64 ", \"ooms\": %" PRId64 "}\n",
           stats.requested.all.current, stats.allocated.all.current, stats.pending.all.current,
           stats.committed.all.current, stats.num_allocs, stats.num_ooms);
}

static void random_work(rig_backend backend) {
    static rig r;
    r = rig_open(backend, WORKLOAD_DEVICE, NULL);
    workload work = {.rig = &r, .random = 7};
    for (int i = 0; i < 12000; i++) {
        if (i == 500)
            start();
        workload_step(&work);
    }
    (void)expect_oom(r.pool, GIB, S1, TALLY_OOM_FULL);
    print_books(r.pool);
}

static uint64_t training_stack(tally_frame *frames, uint64_t capacity) {
    require(capacity >= 2);
    frames[0] = (tally_frame){"model.py", "forward", 12};
    frames[1] = (tally_frame){"train.py", "<module>", 30};
    return 2;
}

/* What version1.tally holds, when recorded with last:24. */
static void every_kind(void) {
    rig r = rig_open(RIG_SIM_PLAIN, "capacity:64MiB", NULL);
    require_ok(tally_set_stack_callback(training_stack));
    start();
    void *weights = must_alloc_on(r.pool, 1000, S1);
    for (int step = 0; step < 8; step++) {
        require_ok(tally_free(r.pool, must_alloc_on(r.pool, 4000, S1)));
        require_ok(tally_step(0));
    }
    require_ok(tally_set_block_tag(r.pool, weights, "weights"));
    void *shared = must_alloc_on(r.pool, 20 * MIB, S1);
    require_ok(tally_declare_use(r.pool, shared, S2));
    require_ok(tally_free(r.pool, shared));
    require_ok(tally_trim(r.pool));
    tally_allocator *other = NULL;
    require_ok(tally_pool_create(r.device, NULL, &other));
    require_ok(tally_allocator_destroy(other));
    (void)expect_oom(r.pool, 100 * MIB, S1, TALLY_OOM_FULL);
    print_books(r.pool);
}

static void *churn(void *pool) {
    for (uint64_t i = 0; i < 20000; i++) {
        void *block = NULL;
        require_ok(tally_alloc(pool, 64 + i, 0, NULL, &block));
        require_ok(tally_free(pool, block));
    }
    return NULL;
}

static void threads(void) {
    tally_allocator *pools[2];
    pthread_t workers[4];
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        require_ok(tally_pool_create(TALLY_CPU, NULL, &pools[i]));
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        require(pthread_create(&workers[i], NULL, churn, pools[i % 2]) == 0);
    for (int round = 0; round < 20; round++) {
        start();
        require_ok(tally_record_stop());
    }
    start();
    (void)churn(pools[0]);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        require(pthread_join(workers[i], NULL) == 0);
    print_books(pools[0]);
}

static void native_site(void) {
    void *block = NULL;
    tally_allocator *pool = NULL;
    start();
    require_ok(tally_default_alloc(TALLY_CPU, 12345, 0, NULL, &block)); /* the native site */
    require_ok(tally_default_allocator(TALLY_CPU, &pool));
    print_books(pool);
}

int main(int argc, char **argv) {
    require(argc > 1);
    path = argc > 2 ? argv[2] : NULL;
    options = argc > 3 ? argv[3] : NULL;
    if (strcmp(argv[1], "every-kind") == 0)
        every_kind();
    else if (strcmp(argv[1], "threads") == 0)
        threads();
    else if (strcmp(argv[1], "native") == 0)
        native_site();
    else
        random_work(strcmp(argv[1], "sim") == 0 ? RIG_SIM : RIG_SIM_PLAIN);
    return 0;
}
