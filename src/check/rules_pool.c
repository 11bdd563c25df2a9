/* Rules for the allocator on top of the backend. */
#include "check/fixtures.h"
#include "check/watch.h"

#include <tallyheap/streams.h>

#include <stdio.h>

enum { FIRST = 1, SECOND = 2, STALE = 3, NO_LIMIT = 0 };
enum { READS_ACROSS_STREAMS = TH_HAS_TWO_STREAMS | TH_HAS_COPY };

static tally_allocator *open_pool(bool is_virtual, uint64_t limit) {
    char options[80];
    const int used = snprintf(options, sizeof options, "virtual_memory:%s",
                              is_virtual && th_can(TH_HAS_VIRTUAL_MEMORY) ? "True" : "False");
    if (limit != NO_LIMIT)
        snprintf(options + used, sizeof options - (size_t)used, ",limit:%" PRIu64, limit);
    tally_allocator *pool = NULL;
    TH_API(tally_pool_create, th_tested.device, options, &pool);
    return pool;
}

static void close_pool(tally_allocator *pool) {
    tally_stats stats = TALLY_INIT(tally_stats);
    TH_API(tally_verify, pool);
    TH_API(tally_trim, pool);
    TH_API(tally_get_stats, pool, &stats);
    TH_REQUIRE(stats.committed.all.current == 0, "%" PRId64 " bytes are committed after a trim",
               stats.committed.all.current);
    TH_API(tally_allocator_destroy, pool);
}

/* Behind a handle, the pointer is only the block's name. */
typedef struct block {
    void *pointer;
    th_range range;
} block;

static block take(tally_allocator *pool, uint64_t size, tally_stream stream) {
    void *pointer = NULL;
    tally_location location = TALLY_INIT(tally_location);
    TH_API(tally_alloc, pool, size, 0, stream, &pointer);
    TH_API(tally_locate, pool, pointer, &location);
    return (block){pointer, {location.region + location.offset, size}};
}

static void give(tally_allocator *pool, block taken) {
    TH_API(tally_free, pool, taken.pointer);
}

/* The request that fills this many pages exactly, with the backend's padding. */
static uint64_t pages(uint64_t count) {
    return count * th_tested.page - th_tested.table.padding;
}

static uint64_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (*state >> 24) % bound;
}

/* Each block holds the number of its slot, so two that share memory spoil each other. */
static void churn(tally_allocator *pool, tally_stream stream, unsigned number, int steps) {
    enum { SLOTS = 12, SCALES = 12, WORD = 8 };
    const uint64_t largest = th_fitting_size(2 * th_tested.page) - th_tested.table.padding;
    block blocks[SLOTS] = {0};
    uint64_t state = number + 1;
    for (int step = 0; step < steps + SLOTS; step++) {
        const uint64_t slot = step < steps ? random_below(&state, SLOTS) : (uint64_t)(step - steps);
        const uint8_t mark = (uint8_t)(1 + number * SLOTS + slot);
        if (blocks[slot].pointer != NULL) {
            th_expect(stream, blocks[slot].range, mark, "in a live block");
            give(pool, blocks[slot]);
            blocks[slot].pointer = NULL;
        } else if (step < steps) {
            const uint64_t bound = largest >> random_below(&state, SCALES);
            blocks[slot] = take(pool, WORD * (1 + random_below(&state, bound / WORD)), stream);
            th_fill(stream, blocks[slot].range, mark);
        }
        if (step % 64 == 63) {
            TH_API(tally_verify, pool);
            TH_API(tally_trim, pool);
        }
    }
}

static void churn_alone(bool is_virtual) {
    tally_allocator *pool = open_pool(is_virtual, NO_LIMIT);
    churn(pool, NULL, 0, 400);
    close_pool(pool);
    TH_REQUIRE(th_watch_holdings() == 0, "%" PRId64 " segments, ranges or extents are still held",
               th_watch_holdings());
}

static void segments_serve_blocks(void) {
    churn_alone(false);
}

static void mappings_serve_blocks(void) {
    churn_alone(true);
}

static void churn_in_own_pool(unsigned number, tally_stream stream) {
    tally_allocator *pool = open_pool(true, NO_LIMIT);
    churn(pool, stream, number, 100);
    close_pool(pool);
}

static void pools_run_side_by_side(void) {
    th_need_segments(8 * TH_THREAD_COUNT);
    th_on_threads(churn_in_own_pool);
}

static void warm_pool_is_silent(void) {
    if (th_can(TH_HAS_EVENTS) && (th_tested.table.flags & TALLY_BACKEND_HOST_ACCESS) != 0)
        th_rule_skip("with TALLY_BACKEND_HOST_ACCESS, each reuse needs an event");
    tally_allocator *pool = open_pool(true, NO_LIMIT);
    uint64_t calls_when_warm = 0;
    for (int round = 0; round < 10; round++) {
        calls_when_warm = round == 2 ? th_watch_calls() : calls_when_warm;
        const block small = take(pool, 1000, NULL);
        give(pool, take(pool, pages(1), NULL));
        give(pool, small);
    }
    TH_REQUIRE(th_watch_calls() == calls_when_warm, "it made %" PRIu64 " calls",
               th_watch_calls() - calls_when_warm);
    close_pool(pool);
}

/* A pool with room for one block, and a slow stream that has yet to copy that block to a witness.
 */
typedef struct late_read {
    tally_allocator *pool;
    tally_stream slow, fast;
    block source;
    th_range witness;
} late_read;

static late_read start_late_read(bool slow_owns_block) {
    th_prepare_delay();
    late_read r = {.witness = th_part(th_make_segment(th_tested.page), 0, pages(1))};
    th_need_segments(1);
    r.pool = open_pool(true, th_tested.page);
    r.slow = th_make_stream();
    r.fast = th_make_stream();
    tally_stream owner = slow_owns_block ? r.slow : r.fast;
    r.source = take(r.pool, pages(1), owner);
    th_fill(owner, r.source.range, FIRST);
    th_fill(owner, r.witness, STALE);
    th_settle(owner);
    th_delay(r.slow);
    th_copy(r.slow, r.witness, r.source.range);
    return r;
}

static void finish_late_read(const late_read *r) {
    const block again = take(r->pool, pages(1), r->fast);
    th_fill(r->fast, again.range, SECOND);
    th_expect(r->fast, again.range, SECOND, "in a reused block");
    th_expect(r->slow, r->witness, FIRST, "read by a slow stream from a freed block");
    give(r->pool, again);
    close_pool(r->pool);
    th_confirm_overtaking(r->slow, r->fast);
}

static void declared_use_delays_reuse(void) {
    const late_read r = start_late_read(false);
    TH_API(tally_declare_use, r.pool, r.source.pointer, r.slow);
    give(r.pool, r.source);
    finish_late_read(&r);
}

static void free_after_orders_reuse(void) {
    const late_read r = start_late_read(false);
    void *event = NULL;
    TH_CALL(event_create, &event);
    th_record_event(event, r.slow);
    TH_API(tally_free_after, r.pool, r.source.pointer, event);
    TH_CALL(event_destroy, event);
    finish_late_read(&r);
}

static void cache_passes_between_streams(void) {
    const late_read r = start_late_read(true);
    give(r.pool, r.source);
    finish_late_read(&r);
}

static void trim_waits_for_work(void) {
    const late_read r = start_late_read(true);
    give(r.pool, r.source);
    TH_API(tally_trim, r.pool);
    finish_late_read(&r);
}

/* Only a whole extent can move, and a device that allows few of them gets larger ones. */
static uint64_t pages_in_an_extent(void) {
    tally_allocator *pool = open_pool(true, NO_LIMIT);
    tally_stats stats = TALLY_INIT(tally_stats);
    give(pool, take(pool, pages(1), NULL));
    TH_API(tally_get_stats, pool, &stats);
    close_pool(pool);
    return (uint64_t)stats.committed.all.peak / th_tested.page;
}

static void holes_serve_a_larger_block(void) {
    enum { COUNT = 6, SAMPLE = 4096 };
    th_prepare_delay();
    const th_range witness = th_make_segment(th_tested.page);
    th_need_segments(3 * COUNT); /* with fewer, the extents would fill the device */
    const uint64_t unit = pages_in_an_extent();
    tally_allocator *pool = open_pool(true, COUNT * unit * th_tested.page);
    block blocks[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        blocks[i] = take(pool, pages(unit), NULL);
        th_fill(NULL, blocks[i].range, (uint8_t)(i + 1));
    }
    th_delay(NULL);
    for (size_t i = 0; i < COUNT; i += 2) {
        th_copy(NULL, th_part(witness, i * SAMPLE, SAMPLE), blocks[i].range);
        give(pool, blocks[i]);
    }
    const block large = take(pool, pages(COUNT / 2 * unit), NULL);
    th_fill(NULL, large.range, COUNT + 1);
    th_expect(NULL, large.range, COUNT + 1, "in a block made from holes");
    give(pool, large);
    for (size_t i = 0; i < COUNT; i += 2) {
        th_expect(NULL, th_part(witness, i * SAMPLE, SAMPLE), (uint8_t)(i + 1),
                  "read late from a block whose memory got a new address");
        th_expect(NULL, blocks[i + 1].range, (uint8_t)(i + 2), "in a live block between holes");
        give(pool, blocks[i + 1]);
    }
    close_pool(pool);
}

const th_rule th_pool_rules[] = {
    {"pool-segments", "Blocks cut from segments keep their data, and a trim returns everything", 0,
     segments_serve_blocks},
    {"pool-virtual", "Blocks over mapped extents keep their data, and a trim returns everything",
     TH_HAS_VIRTUAL_MEMORY, mappings_serve_blocks},
    {"pool-warm", "A warm pool does not call the backend", 0, warm_pool_is_silent},
    {"pool-threads", "Pools on several threads share the device", 0, pools_run_side_by_side},
    {"pool-declared-use", "A block is not reused under a stream whose use was declared",
     READS_ACROSS_STREAMS, declared_use_delays_reuse},
    {"pool-free-after", "A block freed after an event is reused behind that event",
     READS_ACROSS_STREAMS, free_after_orders_reuse},
    {"pool-handover", "One stream takes over another's cache only behind its work",
     READS_ACROSS_STREAMS, cache_passes_between_streams},
    {"pool-trim", "A trim takes no memory from under running work", READS_ACROSS_STREAMS,
     trim_waits_for_work},
    {"pool-stitching", "Scattered holes in a full pool serve one larger block, under running work",
     TH_HAS_VIRTUAL_MEMORY | TH_HAS_WORK | TH_HAS_COPY, holes_serve_a_larger_block},
    {0},
};
