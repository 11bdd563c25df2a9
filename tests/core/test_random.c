/* Random operations, checked one by one against a model that is only a list of live blocks.
 * TALLYHEAP_TEST_SEED=N repeats one seed, and TALLYHEAP_TEST_SEEDS=N tries that many. */
#include "support/books.h"
#include "support/rig.h"
#include "support/seeds.h"

enum { OPERATIONS = 2500, SLOTS = 96, STREAMS = 3, DEFAULT_SEEDS = 3 };

typedef struct live_block {
    char *start;
    int64_t requested, allocated;
    tally_stream stream, last_writer;
    bool shared;
    char mark;
} live_block;

typedef struct model {
    rig r;
    uint64_t random;
    int64_t room; /* the capacity or the limit, or 0 where there is plenty */
    live_block slots[SLOTS];
    /* What the books must say. Placement decides the pool's side, so those fields are checked
     * against the rules that bind them and then copied. */
    tally_stats books;
    int64_t shared_bytes_freed; /* since the last trim: the most that can be pending */
    tally_sim_report report;
} model;

static void move_gauge(tally_gauge *gauge, int64_t change) {
    gauge->current += change;
    gauge->added += change > 0 ? change : 0;
    gauge->removed += change < 0 ? -change : 0;
    if (gauge->current > gauge->peak)
        gauge->peak = gauge->current;
}

static void move_quantity(tally_quantity *quantity, const live_block *block, int64_t change) {
    move_gauge(&quantity->all, change);
    move_gauge(block->allocated <= MIB ? &quantity->small : &quantity->large, change);
}

static void count_block(model *m, const live_block *block, int64_t sign) {
    move_quantity(&m->books.blocks, block, sign);
    move_quantity(&m->books.requested, block, sign * block->requested);
    move_quantity(&m->books.allocated, block, sign * block->allocated);
}

static void use_block(const model *m, const live_block *block) {
    if (m->r.backend == RIG_HOST)
        block->start[0] = block->start[block->requested - 1] = block->mark;
    else
        rig_write(&m->r, block->last_writer, block->start, block->requested);
}

static int64_t pick_size(model *m) {
    static const int64_t edges[] = {1, 512, 513, MIB - 1, MIB, MIB + 1, PAGE, 10 * MIB, 20 * MIB};
    if (random_below(&m->random, 5) == 0)
        return edges[random_below(&m->random, COUNT_OF(edges))];
    return random_size(&m->random, 26);
}

static void note_out_of_memory(model *m, int64_t size) {
    assert_true(m->room > 0);
    tally_oom oom = TALLY_INIT(tally_oom);
    assert_ok(tally_last_oom(&oom));
    assert_is(oom.request_bytes, size);
    assert_is(oom.allocated_bytes, m->books.allocated.all.current);
    if (oom.allocated_bytes + size > m->room)
        assert_is(oom.verdict, m->r.backend == RIG_HOST ? TALLY_OOM_OVER_LIMIT : TALLY_OOM_FULL);
    else /* only a request that may fit is worth a wait */
        assert_is(oom.pending_bytes, 0);
    m->books.num_ooms++;
}

static void note_cache_hit_or_miss(model *m, const tally_stats *now) {
    const int64_t hits = now->num_cache_hits - m->books.num_cache_hits;
    if (m->r.backend != RIG_HOST)
        assert_is(hits, rig_report(&m->r).driver_calls == m->report.driver_calls);
    else
        assert_is(hits, now->num_driver_allocs == m->books.num_driver_allocs &&
                            now->num_driver_frees == m->books.num_driver_frees);
    m->books.num_cache_hits += hits;
}

static void allocate(model *m, live_block *slot) {
    const int64_t size = pick_size(m), unit = m->r.backend == RIG_HOST ? 64 : 512;
    const int64_t alignment =
        random_below(&m->random, 6) == 0 ? INT64_C(1) << random_below(&m->random, 23) : 0;
    tally_stream stream = stream_number(random_below(&m->random, STREAMS));
    void *start = NULL;
    const tally_status status =
        tally_alloc(m->r.pool, (uint64_t)size, (uint64_t)alignment, stream, &start);
    const tally_stats now = stats_of(m->r.pool);
    assert_between(now.num_retries - m->books.num_retries, status != TALLY_OK, m->room > 0);
    /* The last remedy is a range of another stream, which the block then shares. */
    const bool borrowed = now.num_retries > m->books.num_retries;
    m->books.num_retries = now.num_retries;
    if (status == TALLY_ERROR_OUT_OF_MEMORY) {
        note_out_of_memory(m, size);
        return;
    }
    assert_ok(status);
    note_cache_hit_or_miss(m, &now);

    const int64_t rounded = (size + unit - 1) / unit * unit;
    assert_is((intptr_t)start % (alignment > unit ? alignment : unit), 0);
    for (const live_block *other = m->slots; other < m->slots + SLOTS; other++)
        assert_false(other->start &&
                     ranges_overlap(start, rounded, other->start, other->allocated));
    *slot = (live_block){start, size, rounded, stream, stream, borrowed, (char)(m->random >> 57)};
    count_block(m, slot, 1);
    m->books.num_allocs++;
    use_block(m, slot);
}

static void release(model *m, live_block *slot) {
    if (m->r.backend == RIG_HOST) {
        assert_is(slot->start[0], slot->mark);
        assert_is(slot->start[slot->requested - 1], slot->mark);
    }
    use_block(m, slot);
    assert_ok(tally_free(m->r.pool, slot->start));
    count_block(m, slot, -1);
    m->books.num_frees++;
    m->shared_bytes_freed += slot->shared ? slot->allocated : 0;
    slot->start = NULL;
}

static void share(model *m, live_block *slot) {
    tally_stream stream = stream_number(random_below(&m->random, STREAMS));
    assert_ok(tally_declare_use(m->r.pool, slot->start, stream));
    if (m->r.backend == RIG_HOST)
        return;
    assert_ok(tally_sim_order(m->r.device, stream, slot->last_writer));
    slot->last_writer = stream;
    slot->shared |= stream != slot->stream;
    use_block(m, slot);
}

static void operate(model *m) {
    live_block *slot = &m->slots[random_below(&m->random, SLOTS)];
    const uint64_t choice = random_below(&m->random, 200);
    if (choice == 0) {
        assert_ok(tally_reset_peaks(m->r.pool));
        m->books = with_peaks_reset(m->books);
    } else if (choice == 1) {
        assert_ok(tally_reset_cumulative(m->r.pool));
        m->books = with_cumulative_reset(m->books);
    } else if (choice < 4) {
        assert_ok(tally_trim(m->r.pool));
        m->shared_bytes_freed = 0;
    } else if (!slot->start) {
        allocate(m, slot);
    } else if (choice < 10 && slot->requested > 1) {
        assert_status(TALLY_ERROR_UNKNOWN_POINTER, tally_free(m->r.pool, slot->start + 1));
    } else if (choice < 50) {
        share(m, slot);
    } else {
        release(m, slot);
    }
}

/* One operation may raise a gauge and lower it again, so its peak is known only within bounds. */
static void check_movement(tally_gauge now, tally_gauge before) {
    const int64_t added = now.added - before.added, removed = now.removed - before.removed;
    assert_at_least(added, 0);
    assert_at_least(removed, 0);
    assert_at_least(now.current, 0);
    assert_is(now.current, before.current + added - removed);
    assert_at_least(now.peak, now.current);
    const int64_t reach = before.current + added;
    assert_between(now.peak, before.peak, reach > before.peak ? reach : before.peak);
}

static void follow_quantity(tally_quantity *known, tally_quantity now) {
    check_movement(now.all, known->all);
    check_movement(now.small, known->small);
    check_movement(now.large, known->large);
    assert_is(now.all.current, now.small.current + now.large.current);
    *known = now;
}

static void follow_driver_counts(model *m, const tally_stats *now) {
    const int64_t allocs = now->num_driver_allocs - m->books.num_driver_allocs;
    const int64_t frees = now->num_driver_frees - m->books.num_driver_frees;
    assert_is(allocs > 0, now->committed.all.added > m->books.committed.all.added);
    assert_is(frees > 0, now->committed.all.removed > m->books.committed.all.removed);
    m->books.num_driver_allocs += allocs;
    m->books.num_driver_frees += frees;
    if (m->r.backend == RIG_HOST)
        return;
    const tally_sim_report was = m->report, is = m->report = rig_report(&m->r);
    const int64_t asked =
        is.allocate_calls + is.create_calls - was.allocate_calls - was.create_calls;
    assert_between(allocs, m->room > 0 ? 0 : asked, asked); /* a full device refuses some */
    assert_is(frees, is.free_calls + is.release_calls - was.free_calls - was.release_calls);
}

static void check_books(model *m) {
    const tally_stats now = stats_of(m->r.pool);
    follow_driver_counts(m, &now);
    follow_quantity(&m->books.pending, now.pending);
    follow_quantity(&m->books.cached, now.cached);
    follow_quantity(&m->books.committed, now.committed);
    assert_same_stats(now, m->books);

    assert_at_most(now.pending.all.current, m->shared_bytes_freed);
    assert_is(now.committed.small.current,
              now.allocated.small.current + now.pending.small.current + now.cached.small.current);
    assert_is(now.committed.large.current,
              now.allocated.large.current + now.pending.large.current + now.cached.large.current);
    if (m->room > 0)
        assert_at_most(now.committed.all.peak, m->room);
    rig_verify(&m->r);
}

static void run_seeds(rig_backend backend, const char *sim_options, const char *pool_options,
                      int64_t room) {
    EACH_SEED(DEFAULT_SEEDS) {
        model m = {.r = rig_open(backend, sim_options, pool_options),
                   .random = position.seed,
                   .room = room};
        for (position.operation = 1; position.operation <= OPERATIONS; position.operation++) {
            operate(&m);
            check_books(&m);
        }
        for (size_t i = 0; i < SLOTS; i++)
            assert_ok(tally_free(m.r.pool, m.slots[i].start));
        rig_close(&m.r);
    }
    position.operation = 0;
}

static void the_books_match_the_model(void **state) {
    run_seeds(backend_of(state), "lag:40", NULL, 0);
}

static void the_books_match_the_model_when_memory_is_short(void **state) {
    const rig_backend backend = backend_of(state);
    run_seeds(backend, "lag:40,capacity:192MiB", backend == RIG_HOST ? "limit:192MiB" : NULL,
              192 * MIB);
}

static void the_books_match_the_model_with_a_bounded_cache(void **state) {
    run_seeds(backend_of(state), "lag:40,max_reservation:256MiB", "cache_limit:48MiB", 0);
}

int main(void) {
    struct CMUnitTest random_operations[] = {
        ON_ALL_BACKENDS(the_books_match_the_model),
        ON_ALL_BACKENDS(the_books_match_the_model_when_memory_is_short),
        ON_ALL_BACKENDS(the_books_match_the_model_with_a_bounded_cache),
    };
    for (size_t i = 0; i < COUNT_OF(random_operations); i++)
        random_operations[i].teardown_func = name_the_failing_seed;
    return cmocka_run_group_tests(random_operations, NULL, NULL);
}
