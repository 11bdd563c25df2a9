/* Allocators that report to the library. */
#include "base/compiler.h"
#include "overrides/vendor.h"
#include "ranges.h"
#include "support/random.h"
#include "support/scratch.h"

#include <pthread.h>
#include <string.h>
#include <tallyheap/ipc.h>
#include <tallyheap/scopes.h>
#include <tallyheap/sim.h>
#include <tallyheap/streams.h>
#include <tallyheap/totals.h>
#include <unistd.h>

enum { BASE = 1 << 30 };

typedef struct watched {
    tally_device device;
    tally_allocator *pool;
    tally_observer *observer;
} watched;

static watched open_device(void) {
    watched self = {0};
    assert_ok(tally_sim_open(NULL, &self.device));
    self.pool = default_of(self.device);
    return self;
}

static watched open_observed(void) {
    watched self = open_device();
    assert_ok(tally_observer_create(self.device, "other", &self.observer));
    return self;
}

static void close_observed(watched self) {
    assert_ok(tally_verify(self.pool));
    assert_ok(tally_observer_destroy(self.observer));
    assert_ok(tally_verify(self.pool));
    assert_is(stats_of(self.pool).blocks.all.current, 0);
    assert_ok(tally_device_close(self.device));
}

static tally_status report(watched self, uint32_t kind, uint32_t flags, int64_t offset,
                           int64_t size) {
    const tally_event event = {.struct_size = sizeof event,
                               .kind = kind,
                               .flags = flags,
                               .address = (uint64_t)(BASE + offset),
                               .size = (uint64_t)size,
                               .requested = size > 0 ? (uint64_t)size - 1 : 0};
    return tally_observer_report(self.observer, &event);
}

/* -1 if there is no such term. */
static int64_t term_of(watched self) {
    tally_totals totals = TALLY_INIT(tally_totals);
    require_ok(tally_get_totals(self.device, &totals));
    for (int64_t i = 0; i < totals.term_count; i++)
        if (strcmp(totals.terms[i].name, "other") == 0)
            return totals.terms[i].bytes;
    return -1;
}

static void reports_reach_the_books_the_tags_and_the_totals(void **state) {
    (void)state;
    const watched self = open_observed();
    assert_ok(report(self, TALLY_EVENT_MAP, TALLY_EVENT_IS_SEGMENT, 0, 20 * MIB));
    assert_ok(tally_set_thread_tag(self.pool, "kv", NULL));
    assert_ok(report(self, TALLY_EVENT_ALLOC, 0, 0, 4 * MIB));
    assert_ok(tally_set_thread_tag(self.pool, NULL, NULL));
    assert_ok(report(self, TALLY_EVENT_ALLOC, 0, 4 * MIB, 2 * MIB));
    assert_ok(report(self, TALLY_EVENT_ALLOC, 0, 6 * MIB, 3 * MIB));
    assert_ok(tally_set_block_tag(self.pool, th_pointer_to(BASE + 6 * MIB), "kv"));
    assert_ok(report(self, TALLY_EVENT_FREE, TALLY_EVENT_IS_PENDING, 4 * MIB, 0));

    const tally_stats stats = stats_of(self.pool);
    assert_is(stats.requested.all.current, 7 * MIB - 2);
    assert_is(stats.allocated.all.peak, 9 * MIB);
    assert_is(stats.pending.all.current, 2 * MIB);
    assert_is(stats.cached.large.current, 11 * MIB);
    assert_is(stats.num_cache_hits, 2);
    assert_is(stats.num_retries, TALLY_UNSET);
    assert_is(term_of(self), 20 * MIB);
    tally_tag_stats tags[2] = {TALLY_INIT(tally_tag_stats)};
    uint64_t count = 0;
    assert_ok(tally_get_tag_stats(self.pool, tags, 2, &count));
    assert_is(tags[0].blocks, 0);
    assert_is(tags[1].allocated_bytes, 7 * MIB);

    assert_fails(TALLY_ERROR_IN_USE, "observer", tally_device_close(self.device));
    close_observed(self);
}

static void a_scope_and_the_pools_own_blocks_go_on_beside_an_observer(void **state) {
    (void)state;
    watched self = open_device();
    tally_scope *outer = NULL, *inner = NULL;
    assert_ok(tally_scope_open(self.pool, &outer));
    assert_ok(tally_default_free(from_front_door(self.device, 30 * MIB)));
    assert_ok(tally_scope_open(self.pool, &inner));
    void *own = from_front_door(self.device, 4 * MIB);
    assert_ok(tally_observer_create(self.device, "other", &self.observer));
    assert_ok(report(self, TALLY_EVENT_ALLOC, 0, 0, 8 * MIB));
    assert_ok(tally_default_free(own));
    assert_ok(tally_trim(self.pool));

    tally_scope_stats seen = TALLY_INIT(tally_scope_stats);
    assert_ok(tally_scope_close(inner, &seen));
    assert_is(seen.allocated.peak, 12 * MIB);
    assert_is(seen.committed.start + seen.committed.net, 8 * MIB);
    assert_ok(tally_scope_read(outer, &seen));
    assert_is(seen.allocated.peak, 30 * MIB);
    assert_is(seen.num_allocs, 3);
    close_observed(self);
    assert_ok(tally_scope_close(outer, &seen));
    assert_is(seen.allocated.net, 0);
}

static void follow_ranges(void *context, const tally_event *event) {
    if (event->kind == TALLY_EVENT_MAP)
        ranges_add(context, (range){event->address, event->size});
    else if (event->kind == TALLY_EVENT_UNMAP)
        require(ranges_remove(context, event->address) == event->size);
}

static void subscribers_see_each_unmap_repeat_one_map(void **state) {
    (void)state;
    static ranges early, late;
    tally_subscription *first = NULL, *second = NULL;
    const watched self = open_observed();
    assert_ok(tally_subscribe(NULL, follow_ranges, &early, &first));
    assert_ok(report(self, TALLY_EVENT_MAP, 0, 0, 60 * MIB));
    assert_ok(report(self, TALLY_EVENT_MAP, 0, 60 * MIB, 40 * MIB));
    assert_ok(report(self, TALLY_EVENT_UNMAP, 0, 40 * MIB, 40 * MIB));
    assert_ok(tally_subscribe(NULL, follow_ranges, &late, &second));
    assert_is(ranges_total(&early), 60 * MIB);
    assert_is(ranges_total(&late), 60 * MIB);
    assert_is(stats_of(self.pool).num_driver_frees, 1);
    assert_is(term_of(self), 60 * MIB);
    close_observed(self);
    assert_is(ranges_total(&early) + ranges_total(&late), 0);
    assert_ok(tally_unsubscribe(first));
    assert_ok(tally_unsubscribe(second));
}

static void a_report_that_cannot_be_right_changes_nothing(void **state) {
    (void)state;
    const watched self = open_observed();
    assert_ok(report(self, TALLY_EVENT_MAP, 0, 0, 4 * MIB));
    assert_ok(report(self, TALLY_EVENT_ALLOC, 0, 0, MIB));
    const tally_stats before = stats_of(self.pool);
    const tally_status invalid = TALLY_ERROR_INVALID_ARGUMENT;
    const tally_status unknown = TALLY_ERROR_UNKNOWN_POINTER;
    assert_fails(unknown, "no live block", report(self, TALLY_EVENT_FREE, 0, 512, 0));
    assert_fails(unknown, "no pending block", report(self, TALLY_EVENT_REUSABLE, 0, 0, 0));
    assert_fails(unknown, "no memory", report(self, TALLY_EVENT_UNMAP, 0, 4 * MIB, MIB));
    assert_fails(invalid, "already", report(self, TALLY_EVENT_MAP, 0, 2 * MIB, 4 * MIB));
    assert_fails(invalid, "committed less", report(self, TALLY_EVENT_RELEASE, 0, 0, MIB));
    assert_fails(invalid, "cannot have", report(self, TALLY_EVENT_ALLOC, 0, MIB, 0));
    assert_fails(invalid, "cannot have", report(self, TALLY_EVENT_COMMIT, 0, 0, INT64_MAX));
    assert_fails(invalid, "kind 15", report(self, TALLY_EVENT_STEP, 0, 0, 0));
    assert_fails(invalid, "struct_size", tally_observer_report(self.observer, &(tally_event){0}));
    tally_observer *namesake = NULL;
    assert_fails(TALLY_ERROR_IN_USE, "other",
                 tally_observer_create(self.device, "other", &namesake));
    assert_same_stats(stats_of(self.pool), before);
    close_observed(self);
}

static void a_forked_child_counts_only_its_own_blocks_in_the_totals(void **state) {
    (void)state;
    const watched self = open_observed();
    assert_ok(report(self, TALLY_EVENT_ALLOC, 0, 0, 8 * MIB));
    assert_is(term_of(self), 8 * MIB);
    const pid_t child = fork_mortal();
    if (child == 0) {
        require_ok(report(self, TALLY_EVENT_ALLOC, 0, 8 * MIB, MIB));
        require(term_of(self) == MIB);
        require_ok(report(self, TALLY_EVENT_FREE, 0, 0, 0));
        _exit(term_of(self) != MIB);
    }
    assert_is(status_of_child(child), 0);
    close_observed(self);
}

static void *report_at_random(void *argument) {
    static _Atomic int64_t threads;
    const watched *self = argument;
    const int64_t start = threads++ * GIB;
    uint64_t seed = (uint64_t)start;
    bool is_live[64] = {false};
    require_ok(tally_set_thread_tag(self->pool, "worker", NULL));
    for (int i = 0; i < 20000; i++) {
        const uint64_t slot = random_below(&seed, COUNT_OF(is_live));
        is_live[slot] = !is_live[slot];
        require_ok(report(*self, is_live[slot] ? TALLY_EVENT_ALLOC : TALLY_EVENT_FREE, 0,
                          start + (int64_t)slot * 4 * MIB, random_size(&seed, 21)));
    }
    return NULL;
}

static void threads_report_while_the_pool_serves(void **state) {
    (void)state;
    watched self = open_observed();
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_is(pthread_create(&threads[i], NULL, report_at_random, &self), 0);
    for (int i = 0; i < 200; i++) {
        void *own = from_front_door(self.device, (i + 1) * 20 * KIB);
        assert_ok(tally_verify(self.pool));
        assert_ok(tally_default_free(own));
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_is(pthread_join(threads[i], NULL), 0);
    assert_is(term_of(self), stats_of(self.pool).allocated.all.current);
    close_observed(self);
}

static tally_status stats_with_cache(void *context, tally_stats *stats) {
    stats->committed.all.current = ((vendor *)context)->live_bytes + 5 * MIB;
    return TALLY_OK;
}

static void a_foreign_allocator_opts_into_the_totals(void **state) {
    (void)state;
    const watched self = open_observed();
    vendor memory = {0};
    tally_allocator_callbacks callbacks = vendor_callbacks(&memory);
    callbacks.get_stats = stats_with_cache;
    callbacks.observer = self.observer;
    tally_allocator *foreign = allocator_from(callbacks);
    assert_is(term_of(self), 5 * MIB);
    void *block = NULL;
    assert_ok(tally_alloc(foreign, MIB, 0, NULL, &block));
    assert_is(term_of(self), 6 * MIB);
    memory.free_answer = TALLY_ERROR_IN_USE;
    assert_fails(TALLY_ERROR_IN_USE, "`free`", tally_free(foreign, block));
    assert_is(stats_of(self.pool).requested.all.current, MIB);
    memory.free_answer = TALLY_OK;
    assert_ok(tally_free(foreign, block));
    assert_is(term_of(self), 5 * MIB);
    assert_ok(tally_allocator_destroy(foreign));
    assert_is(term_of(self), 0);

    callbacks.inner = self.pool;
    assert_fails(TALLY_ERROR_INVALID_ARGUMENT, "twice",
                 tally_allocator_create(&callbacks, &foreign));
    close_observed(self);
}

static int32_t free_the_hoard(void *hoard, const tally_oom *oom) {
    (void)oom;
    void **block = hoard;
    const bool has_any = *block != NULL;
    require_ok(tally_default_free(*block));
    *block = NULL;
    return has_any;
}

static void a_request_that_the_pressure_callback_saves_is_not_out_of_memory(void **state) {
    (void)state;
    const watched self = open_observed();
    vendor memory = {.capacity = MIB};
    tally_allocator_callbacks callbacks = vendor_callbacks(&memory);
    callbacks.observer = self.observer;
    tally_allocator *foreign = allocator_from(callbacks);
    void *hoard = must_alloc(foreign, MIB);
    assert_ok(tally_set_pressure_callback(foreign, free_the_hoard, &hoard));
    hoard = must_alloc(foreign, MIB);
    assert_is(stats_of(self.pool).num_ooms, 0);
    refusal_of(foreign, 2 * MIB, 0);
    assert_contains(tally_last_error(), "out of memory on allocator 'vendor'");
    assert_is(stats_of(self.pool).num_ooms, 1);
    assert_ok(tally_allocator_destroy(foreign));
    close_observed(self);
}

static tally_allocator *guard;
static int refusals;

static void call_the_guard(void *block, const tally_event *event) {
    if (event->kind == TALLY_EVENT_COMMIT && (event->flags & TALLY_EVENT_IS_EARLIER) == 0) {
        refusals += tally_set_block_tag(guard, block, "tag") == TALLY_ERROR_IN_USE;
        refusals += tally_free_after(guard, block, NULL) == TALLY_ERROR_IN_USE;
        refusals += tally_ipc_export(guard, block, &(tally_ipc_handle){{0}}) == TALLY_ERROR_IN_USE;
    }
}

/* A foreign allocator reports its cache under the lock that a guard needs to find a block. */
static void a_subscriber_that_calls_a_guard_is_refused_and_does_not_hang(void **state) {
    (void)state;
    alarm(60);
    const watched self = open_observed();
    assert_ok(tally_guard_create(default_of(TALLY_CPU), &guard));
    void *block = must_alloc(guard, KIB);
    tally_subscription *subscription = NULL;
    assert_ok(tally_subscribe(NULL, call_the_guard, block, &subscription));
    vendor memory = {0};
    tally_allocator_callbacks callbacks = vendor_callbacks(&memory);
    callbacks.get_stats = stats_with_cache;
    callbacks.observer = self.observer;
    assert_ok(tally_allocator_destroy(allocator_from(callbacks)));
    assert_is(refusals, 3);
    assert_ok(tally_unsubscribe(subscription));
    assert_ok(tally_free(guard, block));
    assert_ok(tally_allocator_destroy(guard));
    close_observed(self);
    alarm(0);
}

int main(void) {
    const struct CMUnitTest observers[] = {
        cmocka_unit_test(reports_reach_the_books_the_tags_and_the_totals),
        cmocka_unit_test(a_scope_and_the_pools_own_blocks_go_on_beside_an_observer),
        cmocka_unit_test(subscribers_see_each_unmap_repeat_one_map),
        cmocka_unit_test(a_report_that_cannot_be_right_changes_nothing),
        cmocka_unit_test(a_forked_child_counts_only_its_own_blocks_in_the_totals),
        cmocka_unit_test(threads_report_while_the_pool_serves),
        cmocka_unit_test(a_foreign_allocator_opts_into_the_totals),
        cmocka_unit_test(a_request_that_the_pressure_callback_saves_is_not_out_of_memory),
        cmocka_unit_test(a_subscriber_that_calls_a_guard_is_refused_and_does_not_hang),
    };
    return cmocka_run_group_tests(observers, NULL, NULL);
}
