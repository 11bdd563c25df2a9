/* Measurements that overlap each other and the resets. */
#include "support/random.h"
#include "support/rig.h"

#include <pthread.h>
#include <tallyheap/scopes.h>

static tally_scope *open_scope(tally_allocator *allocator) {
    tally_scope *scope = NULL;
    assert_ok(tally_scope_open(allocator, &scope));
    return scope;
}

static tally_scope_stats close_scope(tally_scope *scope) {
    tally_scope_stats stats = TALLY_INIT(tally_scope_stats);
    assert_ok(tally_scope_close(scope, &stats));
    return stats;
}

static void overlapping_scopes_keep_their_peaks_through_a_reset(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_scope *x = open_scope(r.pool);
    warm_cache(r.pool, 100 * MIB);
    tally_scope *y = open_scope(r.pool);
    void *blocks[] = {must_alloc(r.pool, 10 * MIB), NULL};
    assert_is(stats_of(r.pool).allocated.all.peak, 100 * MIB);
    assert_ok(tally_reset_peaks(r.pool));
    assert_is(close_scope(x).allocated.peak, 100 * MIB);
    blocks[1] = must_alloc(r.pool, 5 * MIB);
    assert_is(close_scope(y).allocated.peak, 15 * MIB);
    assert_is(stats_of(r.pool).allocated.all.peak, 15 * MIB);
    free_all(r.pool, blocks, 2);
    rig_close(&r);
}

static void figures_count_from_the_start_of_the_scope(void **state) {
    rig r = rig_open(backend_of(state), NULL, "limit:64MiB");
    void *older = must_alloc(r.pool, 8 * MIB);
    tally_scope *scope = open_scope(r.pool);
    warm_cache(r.pool, 100);
    assert_ok(tally_free(r.pool, older));
    expect_oom(r.pool, GIB, NULL, TALLY_OOM_OVER_LIMIT);
    const tally_scope_stats stats = close_scope(scope);
    assert_is(stats.requested.start, 8 * MIB);
    assert_is(stats.requested.peak, 100);
    assert_is(stats.requested.net, -8 * MIB);
    assert_is(stats.blocks.net, -1);
    assert_is(stats.num_allocs, 1);
    assert_is(stats.num_frees, 2);
    assert_is(stats.num_ooms, 1);
    rig_close(&r);
}

/* Each open scope beside a model that looks at the books after every call. */
typedef struct watched {
    tally_scope *scope;
    tally_stats start;
    int64_t peak_requested;
} watched;

static void expect_as_modelled(watched *self, const tally_stats *twin) {
    const int64_t requested = twin->requested.all.current - self->start.requested.all.current;
    self->peak_requested = requested > self->peak_requested ? requested : self->peak_requested;
    tally_scope_stats stats = TALLY_INIT(tally_scope_stats);
    assert_ok(tally_scope_read(self->scope, &stats));
    assert_is(stats.requested.start, self->start.requested.all.current);
    assert_is(stats.requested.net, requested);
    assert_is(stats.requested.peak, self->peak_requested);
    assert_is(stats.committed.net, twin->committed.all.current - self->start.committed.all.current);
    assert_is(stats.num_allocs, twin->num_allocs - self->start.num_allocs);
    assert_is(stats.num_frees, twin->num_frees - self->start.num_frees);
    assert_is(stats.num_cache_hits, twin->num_cache_hits - self->start.num_cache_hits);
    assert_is(stats.num_driver_allocs, twin->num_driver_allocs - self->start.num_driver_allocs);
    assert_is(stats.num_driver_frees, twin->num_driver_frees - self->start.num_driver_frees);
}

static void toggle_block(const rig *r, void **block, int64_t size) {
    if (*block == NULL)
        *block = must_alloc(r->pool, size);
    else
        free_all(r->pool, block, 1);
}

/* The second pool has no scopes and no reset of its sums, and is otherwise treated alike. */
static void random_scopes_match_a_model_and_leave_the_books_alone(void **state) {
    enum { SCOPES = 12, BLOCKS = 24 };
    rig rigs[] = {rig_open(backend_of(state), NULL, NULL), rig_open(backend_of(state), NULL, NULL)};
    watched scopes[SCOPES] = {0};
    void *blocks[2][BLOCKS] = {0};
    uint64_t seed = 1;
    for (int step = 0; step < 6000; step++) {
        const uint64_t choice = random_below(&seed, 100);
        const uint64_t slot = random_below(&seed, BLOCKS);
        const int64_t size = random_size(&seed, 25);
        for (size_t i = 0; i < 2 && choice < 80; i++)
            if (choice < 75)
                toggle_block(&rigs[i], &blocks[i][slot], size);
            else
                assert_ok(choice < 79 ? tally_reset_peaks(rigs[i].pool) : tally_trim(rigs[i].pool));
        const tally_stats twin = stats_of(rigs[1].pool);
        watched *chosen = &scopes[slot % SCOPES];
        if (choice >= 97) {
            assert_ok(tally_reset_cumulative(rigs[0].pool));
        } else if (choice >= 80 && chosen->scope == NULL) {
            *chosen = (watched){.scope = open_scope(rigs[0].pool), .start = twin};
        } else if (choice >= 80) {
            assert_ok(tally_scope_close(chosen->scope, NULL));
            chosen->scope = NULL;
        }
        for (size_t i = 0; i < SCOPES; i++)
            if (scopes[i].scope != NULL)
                expect_as_modelled(&scopes[i], &twin);
        const tally_stats books = stats_of(rigs[0].pool);
        assert_is(books.allocated.all.peak, twin.allocated.all.peak);
        assert_is(books.allocated.small.peak, twin.allocated.small.peak);
        assert_is(books.committed.all.peak, twin.committed.all.peak);
    }
    for (size_t i = 0; i < SCOPES; i++)
        if (scopes[i].scope != NULL)
            close_scope(scopes[i].scope);
    for (size_t i = 0; i < 2; i++) {
        free_all(rigs[i].pool, blocks[i], BLOCKS);
        rig_close(&rigs[i]);
    }
}

enum { THREADS = 4, ROUNDS = 2000 };

static void *measure_repeatedly(void *pool) {
    for (int round = 0; round < ROUNDS; round++) {
        tally_scope *scope = NULL;
        void *block = NULL;
        tally_scope_stats stats = TALLY_INIT(tally_scope_stats);
        require_ok(tally_scope_open(pool, &scope));
        require_ok(tally_alloc(pool, 4096, 0, NULL, &block));
        require_ok(tally_free(pool, block));
        require_ok(tally_reset_peaks(pool));
        require_ok(tally_reset_cumulative(pool));
        require_ok(tally_scope_close(scope, &stats));
        require(stats.num_allocs >= 1 && stats.requested.start + stats.requested.peak >= 4096);
    }
    return NULL;
}

static void a_scope_sees_every_thread(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_scope *outer = open_scope(r.pool);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        assert_is(pthread_create(&threads[i], NULL, measure_repeatedly, r.pool), 0);
    for (size_t i = 0; i < THREADS; i++)
        assert_is(pthread_join(threads[i], NULL), 0);
    const tally_scope_stats stats = close_scope(outer);
    assert_is(stats.num_allocs, (int64_t)THREADS * ROUNDS);
    assert_is(stats.num_frees, (int64_t)THREADS * ROUNDS);
    assert_between(stats.blocks.peak, 1, THREADS);
    rig_close(&r);
}

static void a_scope_outlives_its_allocator(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_scope *scope = open_scope(r.pool);
    warm_cache(r.pool, 4 * MIB);
    assert_ok(tally_trim(r.pool));
    assert_ok(tally_reset_peaks(r.pool));
    rig_close(&r);
    const tally_scope_stats stats = close_scope(scope);
    assert_is(stats.allocated.peak, 4 * MIB);
    assert_is(stats.committed.peak, 4 * MIB);
    assert_is(stats.committed.net, 0);
}

static void a_refused_close_leaves_the_scope_open(void **state) {
    rig r = rig_open(backend_of(state), NULL, NULL);
    tally_scope *scope = NULL;
    tally_scope_stats unsized = {0};
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_open(NULL, &scope));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_open(r.pool, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_close(NULL, NULL));
    scope = open_scope(r.pool);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_read(scope, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_scope_close(scope, &unsized));
    warm_cache(r.pool, 1);
    assert_is(close_scope(scope).num_allocs, 1);
    rig_close(&r);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_BACKENDS(overlapping_scopes_keep_their_peaks_through_a_reset),
        ON_ALL_BACKENDS(figures_count_from_the_start_of_the_scope),
        ON_BOTH_SIMS(random_scopes_match_a_model_and_leave_the_books_alone),
        ON_BACKEND(a_scope_sees_every_thread, RIG_HOST, "host"),
        ON_BACKEND(a_scope_outlives_its_allocator, RIG_SIM, "sim"),
        ON_BACKEND(a_refused_close_leaves_the_scope_open, RIG_HOST, "host"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
