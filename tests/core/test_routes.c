/* Requests that name a private pool or an address, and walking the heap to see where they went. */
#include "support/rig.h"

#include <tallyheap/allocator.h>
#include <tallyheap/events.h>
#include <tallyheap/heap.h>

typedef struct survey {
    int64_t bytes[TALLY_PIECE_CACHED + 1];
    int64_t requested, runs;
    uint64_t reached;
} survey;

static void count_piece(void *context, const tally_piece *piece) {
    survey *sums = context;
    const bool starts_run = (piece->flags & TALLY_PIECE_STARTS_RUN) != 0;
    require(starts_run || piece->address == sums->reached);
    sums->runs += starts_run;
    sums->reached = piece->address + piece->size;
    sums->bytes[piece->state] += (int64_t)piece->size;
    sums->requested += piece->state == TALLY_PIECE_LIVE ? (int64_t)piece->requested : 0;
}

static survey walk(const rig *self, tally_private_pool pool) {
    survey sums = {0};
    assert_ok(tally_heap_walk(self->pool, pool, count_piece, &sums));
    return sums;
}

static void assert_walk_matches_books(const rig *self) {
    const survey sums = walk(self, 0);
    const tally_stats stats = stats_of(self->pool);
    assert_is(sums.requested, stats.requested.all.current);
    assert_is(sums.bytes[TALLY_PIECE_LIVE], stats.allocated.all.current);
    assert_is(sums.bytes[TALLY_PIECE_PENDING], stats.pending.all.current);
    assert_is(sums.bytes[TALLY_PIECE_CACHED], stats.cached.all.current);
    rig_verify(self);
}

static tally_private_pool new_private_pool(const rig *self) {
    tally_private_pool pool = 0;
    assert_ok(tally_private_pool_create(self->pool, &pool));
    return pool;
}

static void *alloc_in(tally_allocator *allocator, tally_private_pool pool, int64_t size) {
    void *block = NULL;
    assert_ok(tally_private_pool_alloc(allocator, pool, (uint64_t)size, 0, S1, &block));
    return block;
}

static void count_serving(void *context, const tally_event *event) {
    const bool is_spare = (event->flags & TALLY_EVENT_IS_SPARE) != 0;
    const int sign = (event->kind == TALLY_EVENT_MAP || event->kind == TALLY_EVENT_RESUME) -
                     (event->kind == TALLY_EVENT_UNMAP || event->kind == TALLY_EVENT_SPARE);
    *(int64_t *)context += is_spare ? 0 : sign * (int64_t)event->size;
}

static void walk_and_events_count_stitched_memory_once(void **state) {
    (void)state;
    rig self = rig_open(RIG_SIM, "capacity:64MiB", NULL);
    int64_t serving = 0;
    tally_subscription *subscription = NULL;
    assert_ok(tally_subscribe(self.pool, count_serving, &serving, &subscription));
    for (int round = 0; round < 3; round++) {
        void *blocks[4];
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = must_alloc(self.pool, 16 * MIB);
        free_all(self.pool, &blocks[0], 1);
        free_all(self.pool, &blocks[2], 1);
        blocks[0] = must_alloc(self.pool, 32 * MIB);
        assert_walk_matches_books(&self);
        assert_is(walk(&self, 0).runs, 2);
        assert_is(serving, 64 * MIB);
        free_all(self.pool, blocks, COUNT_OF(blocks));
    }
    assert_ok(tally_trim(self.pool));
    assert_is(serving, 0);
    assert_ok(tally_unsubscribe(subscription));
    rig_close(&self);
}

static void only_the_routed_request_goes_to_the_pool(void **state) {
    rig self = rig_open(backend_of(state), NULL, NULL);
    const tally_private_pool pool = new_private_pool(&self);
    tally_allocator *counter = NULL;
    assert_ok(tally_counting_create(self.pool, &counter));
    assert_ok(tally_free(self.pool, must_alloc_on(self.pool, 3 * MIB, S1)));
    void *routed = alloc_in(counter, pool, 3 * MIB - 7);
    void *plain = must_alloc_on(self.pool, 5 * MIB, S1);
    assert_is(walk(&self, pool).requested, 3 * MIB - 7);
    tally_counts counts = TALLY_INIT(tally_counts);
    assert_ok(tally_get_counts(counter, &counts));
    assert_is(counts.num_allocs, 1);
    assert_ok(tally_declare_use(self.pool, plain, S2));
    assert_ok(tally_free(self.pool, plain));
    assert_walk_matches_books(&self);

    assert_ok(tally_free(counter, routed));
    assert_ok(tally_trim(self.pool));
    assert_at_least(walk(&self, pool).bytes[TALLY_PIECE_CACHED], 3 * MIB);
    assert_ok(tally_private_pool_release(self.pool, pool));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT,
                  tally_private_pool_alloc(self.pool, pool, MIB, 0, S1, &routed));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT,
                  tally_heap_walk(self.pool, pool, count_piece, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_heap_walk(self.pool, 0, NULL, NULL));
    assert_ok(tally_allocator_destroy(counter));
    rig_close(&self);
}

static void blocks_come_back_at_their_addresses_in_any_order(void **state) {
    rig self = rig_open(backend_of(state), NULL, NULL);
    const tally_private_pool pool = new_private_pool(&self);
    const int64_t sizes[] = {100, 4000, 3 * MIB, 2 * MIB, 30 * MIB};
    void *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        blocks[i] = alloc_in(self.pool, pool, sizes[i]);
    assert_ok(tally_declare_use(self.pool, blocks[3], S2));
    rig_write(&self, S2, blocks[3], sizes[3]);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_ok(tally_free(self.pool, blocks[i]));
    const int64_t committed = committed_of(self.pool);
    for (size_t i = COUNT_OF(sizes); i-- > 0;) {
        assert_ok(tally_private_pool_alloc_at(self.pool, pool, (uint64_t)sizes[i], S1, blocks[i]));
        rig_write(&self, S1, blocks[i], sizes[i]);
    }
    assert_is(committed_of(self.pool), committed);
    assert_walk_matches_books(&self);

    assert_status(TALLY_ERROR_IN_USE,
                  tally_private_pool_alloc_at(self.pool, pool, 512, S1, blocks[4]));
    assert_ok(tally_free(self.pool, blocks[4]));
    assert_status(TALLY_ERROR_IN_USE,
                  tally_private_pool_alloc_at(self.pool, pool, 512, S2, blocks[4]));
    assert_status(TALLY_ERROR_BAD_ALIGNMENT,
                  tally_private_pool_alloc_at(self.pool, pool, 512, S1, (char *)blocks[4] + 8));
    /* A small block may have borrowed from the large ones. */
    assert_ok(tally_private_pool_alloc_at(self.pool, pool, 512, S1, blocks[4]));
    assert_walk_matches_books(&self);
    free_all(self.pool, blocks, COUNT_OF(blocks));
    assert_ok(tally_private_pool_release(self.pool, pool));
    rig_close(&self);
}

static void a_pool_lends_and_trims_only_when_told(void **state) {
    rig self = rig_open(backend_of(state), "capacity:64MiB", NULL);
    const tally_private_pool pool = new_private_pool(&self);
    void *kept = alloc_in(self.pool, pool, 12 * MIB);
    assert_ok(tally_free(self.pool, alloc_in(self.pool, pool, 40 * MIB)));
    expect_oom(self.pool, 30 * MIB, S1, TALLY_OOM_FRAGMENTED);
    assert_ok(tally_private_pool_set_lending(self.pool, pool, 1));
    assert_ok(tally_free(self.pool, must_alloc_on(self.pool, 30 * MIB, S1)));
    assert_ok(tally_private_pool_set_lending(self.pool, pool, 0));
    expect_oom(self.pool, 30 * MIB, S1, TALLY_OOM_FRAGMENTED);

    warm_cache(self.pool, MIB);
    assert_ok(tally_private_pool_trim(self.pool, pool));
    assert_is(committed_of(self.pool), 12 * MIB + PAGE);
    assert_walk_matches_books(&self);
    assert_ok(tally_free(self.pool, kept));
    assert_ok(tally_private_pool_release(self.pool, pool));
    rig_close(&self);
}

static void nothing_goes_back_until_the_last_capture_ends(void **state) {
    rig self = rig_open(backend_of(state), NULL, NULL);
    warm_cache(self.pool, 32 * MIB);
    assert_ok(tally_capture_begin(self.pool));
    assert_ok(tally_capture_begin(self.pool));
    assert_ok(tally_capture_end(self.pool));
    assert_ok(tally_trim(self.pool));
    assert_is(committed_of(self.pool), 32 * MIB);
    assert_ok(tally_capture_end(self.pool));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_capture_end(self.pool));
    assert_ok(tally_trim(self.pool));
    assert_is(committed_of(self.pool), 0);
    rig_close(&self);
}

/* Captures are counted for the process, so one that could never end would stop every device. */
static void a_pool_is_not_destroyed_before_its_capture_ends(void **state) {
    rig self = rig_open(backend_of(state), NULL, NULL);
    tally_allocator *pool = NULL;
    assert_ok(tally_pool_create(self.device, NULL, &pool));
    assert_ok(tally_capture_begin(pool));
    assert_status(TALLY_ERROR_IN_USE, tally_allocator_destroy(pool));
    assert_ok(tally_capture_end(pool));
    assert_ok(tally_allocator_destroy(pool));
    rig_close(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(walk_and_events_count_stitched_memory_once),
        ON_BOTH_SIMS(only_the_routed_request_goes_to_the_pool),
        ON_BOTH_SIMS(blocks_come_back_at_their_addresses_in_any_order),
        ON_BOTH_SIMS(a_pool_lends_and_trims_only_when_told),
        ON_BOTH_SIMS(nothing_goes_back_until_the_last_capture_ends),
        ON_ALL_BACKENDS(a_pool_is_not_destroyed_before_its_capture_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
