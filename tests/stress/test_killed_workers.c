/* Workers are killed at random moments while their parent adds them up. The argument is the number
 * of kills. */
#include "support/seeds.h"
#include "totals/workers.h"

#include <time.h>

enum { WORKERS = 3, DEFAULT_KILLS = 40 };
#define ARENA (8 * MIB)
#define BLOCK (20 * MIB)

static int64_t kills = DEFAULT_KILLS;

/* Further cards make the worker's file grow. */
static void churn(int64_t unused) {
    (void)unused;
    tally_allocator *pool = NULL;
    require_ok(tally_default_allocator(card, &pool));
    for (int round = 0;; round++) {
        void *block = NULL;
        commit_arena(ARENA);
        require_ok(tally_alloc(pool, BLOCK, 0, NULL, &block));
        release_arena(0);
        require_ok(tally_free(pool, block));
        require_ok(tally_trim(pool));
        if (round < 16)
            (void)open_card("card-B");
        if (round % 64 == 63) /* leaves the parent a core */
            nanosleep(&(struct timespec){.tv_nsec = 1}, NULL);
    }
}

/* Each worker's window is one bit of the sum. */
static worker hire(size_t index) {
    const worker hired = worker_start();
    worker_do(&hired, declare_window, INT64_C(1) << index);
    worker_begin(&hired, churn, 0);
    return hired;
}

static void check_sum(int64_t windows, int64_t count) {
    const tally_totals sum = workers_sum();
    assert_is(sum.process_count, count);
    assert_is(sum.external_bytes, windows);
    for (int64_t i = 0; i < sum.term_count; i++) {
        const int64_t unit = sum.terms[i].kind == TALLY_TERM_ARENA   ? ARENA
                             : sum.terms[i].kind == TALLY_TERM_POOLS ? BLOCK
                                                                     : 0;
        if (unit != 0) {
            assert_is(sum.terms[i].bytes % unit, 0);
            assert_at_most(sum.terms[i].bytes / unit, count);
        }
    }
}

static void the_sum_counts_exactly_the_living(void **state) {
    (void)state;
    const int64_t all_windows = (1 << WORKERS) - 1;
    uint64_t random = position.seed = first_seed();
    worker workers[WORKERS];
    for (size_t i = 0; i < WORKERS; i++)
        workers[i] = hire(i);
    for (position.operation = 1; position.operation <= kills; position.operation++) {
        for (uint64_t reads = random_below(&random, 8); reads > 0; reads--)
            check_sum(all_windows, WORKERS);
        const size_t victim = random_below(&random, WORKERS);
        worker_kill(&workers[victim]);
        check_sum(all_windows & ~(INT64_C(1) << victim), WORKERS - 1);
        assert_is(board_files_of(workers[victim].pid, NULL), 0);

        /* This one may die while it makes its file. */
        const worker newborn = worker_start();
        worker_begin(&newborn, declare_window, GIB);
        nanosleep(&(struct timespec){.tv_nsec = (long)random_below(&random, 400000)}, NULL);
        worker_kill(&newborn);
        workers[victim] = hire(victim);
    }
    position.operation = 0;
    for (size_t i = 0; i < WORKERS; i++)
        worker_kill(&workers[i]);
    assert_status(TALLY_ERROR_NO_WORKERS,
                  tally_sum_worker_totals("card-A", &(tally_totals)TALLY_INIT(tally_totals)));
}

int main(int argc, char **argv) {
    kills = argc > 1 ? strtoll(argv[1], NULL, 10) : kills;
    const struct CMUnitTest killed_workers[] = {
        cmocka_unit_test_teardown(the_sum_counts_exactly_the_living, name_the_failing_seed)};
    return cmocka_run_group_tests(killed_workers, open_private_board, close_private_board);
}
