#include "ranges.h"
#include "workload.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <tallyheap/events.h>
#include <tallyheap/scopes.h>

/* A pool's state, rebuilt from its events alone. It aborts on an event that is out of order. */
typedef struct mirror {
    ranges reserved, mapped, live, pending;
    int64_t requested, committed, earlier;
    int64_t seen[TALLY_EVENT_RESUME + 1];
    tally_event last;
    tally_oom oom;
} mirror;

static void follow_block(mirror *self, const tally_event *event, range span) {
    if (event->kind == TALLY_EVENT_ALLOC) {
        require(ranges_covered(&self->mapped, span) == span.size);
        require(ranges_covered(&self->pending, span) == 0);
        ranges_add(&self->live, span);
        self->requested += (int64_t)event->requested;
    } else if (event->kind == TALLY_EVENT_FREE) {
        require(ranges_remove(&self->live, span.address) == span.size);
        self->requested -= (int64_t)event->requested;
        if (event->flags & TALLY_EVENT_IS_PENDING)
            ranges_add(&self->pending, span);
    } else if (event->kind == TALLY_EVENT_REUSABLE) {
        require(ranges_remove(&self->pending, span.address) == span.size);
    } else if (event->kind == TALLY_EVENT_OOM) {
        self->oom = *event->oom;
    }
}

static void follow(void *context, const tally_event *event) {
    mirror *self = context;
    const range span = {event->address, event->size};
    require(event->kind < COUNT_OF(self->seen));
    self->seen[event->kind]++;
    self->earlier += (event->flags & TALLY_EVENT_IS_EARLIER) != 0;
    self->last = *event;
    switch (event->kind) {
    case TALLY_EVENT_RESERVE:
        ranges_add(&self->reserved, span);
        break;
    case TALLY_EVENT_UNRESERVE:
        require(ranges_covered(&self->mapped, span) == 0);
        require(ranges_remove(&self->reserved, span.address) == span.size);
        break;
    case TALLY_EVENT_MAP:
        require(ranges_covered(&self->reserved, span) == span.size);
        ranges_add(&self->mapped, span);
        break;
    case TALLY_EVENT_UNMAP:
        require(ranges_covered(&self->live, span) + ranges_covered(&self->pending, span) == 0);
        require(ranges_remove(&self->mapped, span.address) == span.size);
        break;
    case TALLY_EVENT_COMMIT:
        self->committed += (int64_t)span.size;
        break;
    case TALLY_EVENT_RELEASE:
        self->committed -= (int64_t)span.size;
        break;
    default:
        follow_block(self, event, span);
    }
}

static void assert_mirrors(const mirror *self, tally_allocator *pool) {
    const tally_stats stats = stats_of(pool);
    assert_is((int64_t)self->live.count, stats.blocks.all.current);
    assert_is(self->requested, stats.requested.all.current);
    assert_is(ranges_total(&self->live), stats.allocated.all.current);
    assert_is(ranges_total(&self->pending), stats.pending.all.current);
    assert_is(self->committed, stats.committed.all.current);
}

static tally_subscription *watch(tally_allocator *pool, mirror *self) {
    tally_subscription *subscription = NULL;
    memset(self, 0, sizeof *self);
    assert_ok(tally_subscribe(pool, follow, self, &subscription));
    return subscription;
}

static void events_give_the_books_whenever_the_subscription_began(void **state) {
    rig r = rig_open(backend_of(state), WORKLOAD_DEVICE, "limit:96MiB");
    workload work = {.rig = &r, .random = 1};
    mirror early, late;
    tally_subscription *subscription = watch(r.pool, &early);
    for (int i = 0; i < 6000; i++) {
        workload_step(&work);
        assert_mirrors(&early, r.pool);
        if (i % 50 == 0) {
            assert_ok(tally_unsubscribe(watch(r.pool, &late)));
            assert_mirrors(&late, r.pool);
            assert_is(ranges_total(&late.mapped), ranges_total(&early.mapped));
            assert_at_least(late.earlier, 1 + (int64_t)late.live.count);
        }
    }
    assert_is(early.earlier, 1);
    assert_is(early.seen[TALLY_EVENT_OOM], stats_of(r.pool).num_ooms);
    assert_at_least(early.seen[TALLY_EVENT_UNMAP], 1);
    assert_at_least(early.seen[TALLY_EVENT_REUSABLE], r.backend != RIG_HOST);
    workload_end(&work);
    rig_close(&r);
    assert_is((int64_t)(early.reserved.count + early.mapped.count), 0);
    assert_is(early.last.kind, TALLY_EVENT_CLOSE);
    assert_ok(tally_unsubscribe(subscription));
}

static void events_stay_true_when_the_driver_fails(void **state) {
    for (uint64_t nth = 1; nth < 24; nth++) {
        rig r = rig_open(backend_of(state), NULL, NULL);
        mirror seen;
        tally_subscription *subscription = watch(r.pool, &seen);
        void *block = NULL;
        assert_ok(tally_sim_fail(r.device, nth, 1, TALLY_ERROR_DRIVER));
        (void)tally_alloc(r.pool, 6 * MIB, 0, S1, &block);
        (void)tally_free(r.pool, block);
        (void)tally_trim(r.pool);
        assert_ok(tally_sim_fail(r.device, 1, 0, TALLY_ERROR_DRIVER));
        warm_cache(r.pool, 6 * MIB);
        assert_mirrors(&seen, r.pool);
        rig_close(&r);
        assert_is((int64_t)seen.reserved.count, 0);
        assert_ok(tally_unsubscribe(subscription));
    }
}

static void an_event_carries_its_stream_tag_pool_and_verdict(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "capacity:64MiB", NULL);
    mirror seen;
    tally_subscription *subscription = watch(r.pool, &seen);
    tally_private_pool graph = 0;
    assert_ok(tally_private_pool_create(r.pool, &graph));
    assert_ok(tally_private_pool_enter(r.pool, graph, S2, 0));
    assert_ok(tally_set_thread_tag(r.pool, "weights", NULL));
    void *block = must_alloc_on(r.pool, 1000, S2);
    assert_ok(tally_set_thread_tag(r.pool, NULL, NULL));
    assert_ok(tally_private_pool_leave(r.pool, S2));
    assert_true(seen.last.address == (uintptr_t)block && seen.last.stream == S2);
    assert_true(seen.last.device == r.device && seen.last.private_pool == graph);
    assert_string_equal(seen.last.tag, "weights");
    assert_string_equal(seen.last.device_name, "sim:0");

    assert_ok(tally_set_block_tag(r.pool, block, NULL));
    assert_true(seen.last.kind == TALLY_EVENT_TAG && seen.last.tag == NULL);
    assert_ok(tally_declare_use(r.pool, block, S3));
    assert_true(seen.last.kind == TALLY_EVENT_USE && seen.last.stream == S3);
    const tally_oom oom = expect_oom(r.pool, 128 * MIB, S1, TALLY_OOM_FULL);
    assert_memory_equal(&seen.oom, &oom, sizeof oom);
    assert_ok(tally_step(TALLY_EVENT_IS_AUTOMATIC));
    assert_true(seen.last.kind == TALLY_EVENT_STEP && seen.last.flags == TALLY_EVENT_IS_AUTOMATIC);

    assert_ok(tally_unsubscribe(subscription));
    free_all(r.pool, &block, 1);
    assert_is(seen.seen[TALLY_EVENT_FREE], 0);
    assert_ok(tally_private_pool_release(r.pool, graph));
    rig_close(&r);
}

static void a_resize_in_place_is_a_free_and_an_allocation(void **state) {
    (void)state;
    tally_allocator *pool = NULL;
    assert_ok(tally_default_allocator(TALLY_CPU, &pool));
    mirror seen;
    tally_subscription *subscription = watch(pool, &seen);
    void *block = must_alloc(pool, 2 * MIB);
    const void *first = block;
    assert_ok(tally_host_resize(&block, 9 * MIB));
    assert_mirrors(&seen, pool);
    assert_ok(tally_host_resize(&block, 3 * MIB));
    assert_mirrors(&seen, pool);
    assert_ptr_equal(block, first);
    free_all(pool, &block, 1);
    assert_ok(tally_unsubscribe(subscription));
    assert_ok(tally_device_close(TALLY_CPU));
}

static void count_blocks(void *context, const tally_event *event) {
    atomic_fetch_add((_Atomic int64_t *)context,
                     (event->kind == TALLY_EVENT_ALLOC) - (event->kind == TALLY_EVENT_FREE));
}

static void *churn_in_own_pools(void *unused) {
    for (int round = 0; round < 40; round++) {
        tally_allocator *pool = NULL;
        require_ok(tally_pool_create(TALLY_CPU, NULL, &pool));
        for (int i = 0; i < 200; i++) {
            void *block = NULL;
            require_ok(tally_alloc(pool, 4096, 0, NULL, &block));
            require_ok(tally_free(pool, block));
        }
        require_ok(tally_step(0));
        require_ok(tally_allocator_destroy(pool));
    }
    return unused;
}

static void subscriptions_come_and_go_while_threads_make_pools(void **state) {
    (void)state;
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_is(pthread_create(&threads[i], NULL, churn_in_own_pools, NULL), 0);
    _Atomic int64_t live = 0;
    tally_subscription *subscription = NULL;
    for (int round = 0; round < 300; round++) {
        assert_ok(round > 0 ? tally_unsubscribe(subscription) : TALLY_OK);
        assert_between(live, 0, (int64_t)COUNT_OF(threads));
        live = 0;
        assert_ok(tally_subscribe(NULL, count_blocks, &live, &subscription));
    }
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        assert_is(pthread_join(threads[i], NULL), 0);
    assert_is(live, 0);
    assert_ok(tally_unsubscribe(subscription));
}

static void mistakes_are_refused(void **state) {
    (void)state;
    _Atomic int64_t live = 0;
    tally_subscription *all[9];
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_subscribe(NULL, NULL, NULL, all));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_subscribe(NULL, follow, NULL, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_unsubscribe(NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_step(TALLY_EVENT_IS_EARLIER));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_record_label(all, 0, "Net", 0, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT,
                  tally_record_label(NULL, TALLY_MEMORY_WEIGHTS, "Net", 0, NULL));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_record_keeper(all, NULL));
    assert_ok(tally_record_label(all, TALLY_MEMORY_WEIGHTS, NULL, 0, NULL)); /* no recording */
    for (int i = 0; i < 9; i++)
        assert_status(i < 8 ? TALLY_OK : TALLY_ERROR_IN_USE,
                      tally_subscribe(NULL, count_blocks, &live, &all[i]));
    for (int i = 0; i < 8; i++)
        assert_ok(tally_unsubscribe(all[i]));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_unsubscribe(all[0]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_ALL_BACKENDS(events_give_the_books_whenever_the_subscription_began),
        ON_BOTH_SIMS(events_stay_true_when_the_driver_fails),
        cmocka_unit_test(an_event_carries_its_stream_tag_pool_and_verdict),
        cmocka_unit_test(a_resize_in_place_is_a_free_and_an_allocation),
        cmocka_unit_test(subscriptions_come_and_go_while_threads_make_pools),
        cmocka_unit_test(mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
