/* Callbacks that call the library: each call is safe or refused, and none deadlocks. */
#include "backend/sim/sim.h"
#include "support/rig.h"
#include "support/scratch.h"

#include <string.h>
#include <tallyheap/allocator.h>
#include <tallyheap/events.h>
#include <tallyheap/heap.h>
#include <tallyheap/ipc.h>
#include <tallyheap/scopes.h>
#include <tallyheap/totals.h>
#include <tallyheap/views.h>
#include <unistd.h>

static struct {
    tally_backend sim;
    tally_device device;
    tally_allocator *pool, *other_pool, *wrapper;
    tally_scope *scope;
    tally_subscription *subscription;
    void *block, *wrapped;
    bool is_armed, is_locked;
    int intrusions;
} t;

static void ignore(void *context, const tally_event *event) {
    (void)context, (void)event;
}

#define REFUSED(call) require((call) == TALLY_ERROR_IN_USE && strstr(tally_last_error(), expected))

static void call_everything(const char *expected) {
    void *pointer = NULL;
    tally_allocator *made = NULL;
    tally_device device = 0;
    tally_scope *scope = NULL;
    tally_subscription *subscription = NULL;
    uint64_t number = 0;
    if (t.is_locked) {
        REFUSED(tally_free(t.pool, t.block));
        REFUSED(tally_default_free(t.block));
    }
    REFUSED(tally_alloc(t.pool, 32 * MIB, 0, S2, &pointer));
    REFUSED(tally_alloc(t.other_pool, 1, 0, NULL, &pointer));
    REFUSED(tally_alloc(t.wrapper, 1, 0, NULL, &pointer));
    REFUSED(tally_free(t.wrapper, t.wrapped));
    REFUSED(tally_default_alloc(TALLY_CPU, 1, 0, NULL, &pointer));
    REFUSED(tally_host_resize(&t.block, 1));
    REFUSED(tally_declare_use(t.pool, t.block, S2));
    REFUSED(tally_free_after(t.pool, t.block, NULL));
    REFUSED(tally_trim(t.pool));
    REFUSED(tally_configure(t.pool, "limit:none"));
    REFUSED(tally_verify(t.wrapper));
    REFUSED(tally_get_stats(t.pool, &(tally_stats)TALLY_INIT(tally_stats)));
    REFUSED(tally_get_counts(t.wrapper, &(tally_counts)TALLY_INIT(tally_counts)));
    REFUSED(tally_get_xla_stats(t.pool, &(tally_xla_stats){0}));
    REFUSED(tally_clear_xla_stats(t.pool));
    REFUSED(tally_get_torch_stats(t.pool, &(tally_torch_stats)TALLY_INIT(tally_torch_stats)));
    REFUSED(tally_reset_peaks(t.pool));
    REFUSED(tally_set_pressure_callback(t.pool, NULL, NULL));
    REFUSED(tally_pool_create(t.device, NULL, &made));
    REFUSED(tally_counting_create(t.pool, &made));
    REFUSED(tally_allocator_destroy(t.other_pool));
    REFUSED(tally_set_device_override(t.device, NULL, NULL));
    REFUSED(tally_set_kind_override(TALLY_KIND_SIM, NULL, NULL));
    REFUSED(tally_sim_open(NULL, &device));
    REFUSED(tally_device_close(t.device));
    REFUSED(tally_retire_stream(t.pool, S1));
    REFUSED(tally_private_pool_create(t.pool, &number));
    REFUSED(tally_workspace_acquire(t.pool, S1, 1, &pointer));
    REFUSED(tally_pin(t.pool, t.block, 1));
    REFUSED(tally_scope_open(t.pool, &scope));
    REFUSED(tally_scope_read(t.scope, &(tally_scope_stats)TALLY_INIT(tally_scope_stats)));
    REFUSED(tally_scope_close(t.scope, NULL));
    REFUSED(tally_set_thread_tag(t.pool, "tag", NULL));
    REFUSED(tally_subscribe(NULL, ignore, NULL, &subscription));
    REFUSED(tally_unsubscribe(t.subscription));
    REFUSED(tally_step(0));
    REFUSED(tally_ipc_close(t.block));
    REFUSED(tally_record_start(scratch_path("refused.tally"), NULL));
    REFUSED(tally_record_stop());
    REFUSED(tally_arena_commit(t.device, "heap", 1, &number));
    REFUSED(tally_get_budget(t.device, GIB, 0, &(tally_budget)TALLY_INIT(tally_budget)));
    require_ok(tally_set_worker_id(1));
}

static void intrude(const char *callee) {
    if (!t.is_armed)
        return;
    t.intrusions++;
    call_everything(callee);
    /* As a driver does that starts a helper program. */
    const pid_t child = fork_mortal();
    if (child == 0)
        _exit(0);
    require(status_of_child(child) == 0);
}

static tally_status intruding_create(void *context, uint64_t size, uint64_t *extent) {
    intrude("a backend cannot call");
    return t.sim.create(context, size, extent);
}

static tally_status intruding_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    intrude("a backend cannot call");
    return t.sim.memory_info(context, free_bytes, total_bytes);
}

static void intruding_subscriber(void *context, const tally_event *event) {
    (void)context, (void)event;
    intrude("a subscriber cannot call");
}

static void intruding_walker(void *context, const tally_piece *piece) {
    (void)context, (void)piece;
    intrude("a walk cannot call");
}

static void open_all(bool backend_intrudes) {
    t = (__typeof__(t)){0};
    assert_ok(th_sim_create("capacity:64MiB", 0, &t.sim));
    tally_backend table = t.sim;
    table.create = backend_intrudes ? intruding_create : table.create;
    table.memory_info = backend_intrudes ? intruding_info : table.memory_info;
    assert_ok(tally_device_open(&table, &t.device));
    assert_ok(tally_default_allocator(t.device, &t.pool));
    assert_ok(tally_pool_create(t.device, NULL, &t.other_pool));
    assert_ok(tally_counting_create(t.pool, &t.wrapper));
    assert_ok(tally_scope_open(t.pool, &t.scope));
    assert_ok(tally_subscribe(t.pool, backend_intrudes ? ignore : intruding_subscriber, NULL,
                              &t.subscription));
    t.block = must_alloc(t.pool, KIB);
    t.wrapped = must_alloc(t.wrapper, KIB);
    t.is_armed = t.is_locked = true;
}

static void close_all(void) {
    t.is_armed = false;
    assert_ok(tally_verify(t.wrapper));
    assert_ok(tally_free(t.pool, t.block));
    assert_ok(tally_free(t.wrapper, t.wrapped));
    assert_ok(tally_unsubscribe(t.subscription));
    assert_ok(tally_scope_close(t.scope, NULL));
    assert_ok(tally_allocator_destroy(t.wrapper));
    assert_ok(tally_allocator_destroy(t.other_pool));
    assert_ok(tally_device_close(t.device));
}

#define assert_intrudes(call) (t.intrusions = 0, (call), assert_at_least(t.intrusions, 1))

static void a_backend_that_calls_back_is_refused(void **state) {
    (void)state;
    open_all(true);
    assert_intrudes(warm_cache(t.pool, 2 * MIB));
    assert_intrudes(expect_oom(t.pool, GIB, NULL, TALLY_OOM_FULL));
    t.is_locked = false;
    tally_allocator *pool = NULL;
    assert_intrudes(assert_ok(tally_pool_create(t.device, NULL, &pool)));
    assert_ok(tally_allocator_destroy(pool));
    close_all();
}

static void a_subscriber_or_walk_that_calls_back_is_refused(void **state) {
    (void)state;
    open_all(false);
    assert_intrudes(warm_cache(t.pool, KIB));
    assert_intrudes(assert_ok(tally_heap_walk(t.pool, 0, intruding_walker, NULL)));
    assert_intrudes(warm_cache(t.wrapper, 2 * MIB));
    assert_intrudes(assert_ok(tally_trim(t.pool)));
    tally_subscription *late = NULL;
    assert_intrudes(assert_ok(tally_subscribe(t.pool, intruding_subscriber, NULL, &late)));
    assert_ok(tally_unsubscribe(late));
    t.is_locked = false;
    assert_intrudes(assert_ok(tally_step(0)));
    close_all();
}

static int32_t destroy_the_asker(void *allocator, const tally_oom *oom) {
    (void)oom;
    t.intrusions++;
    require(tally_allocator_destroy(allocator) == TALLY_ERROR_IN_USE);
    require(strstr(tally_last_error(), "a call on it is in progress") != NULL);
    return 1;
}

static void a_pressure_callback_cannot_destroy_the_allocator_that_waits_for_it(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "capacity:64MiB", NULL);
    tally_allocator *limited = NULL;
    void *block = NULL;
    assert_ok(tally_limit_create(r.pool, MIB, &limited));
    assert_ok(tally_set_pressure_callback(limited, destroy_the_asker, limited));
    assert_intrudes(
        assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_alloc(limited, 2 * MIB, 0, NULL, &block)));
    assert_ok(tally_allocator_destroy(limited));
    assert_ok(tally_set_pressure_callback(r.pool, destroy_the_asker, r.pool));
    assert_intrudes(expect_oom(r.pool, GIB, NULL, TALLY_OOM_FULL));
    rig_close(&r);
}

static int32_t upset_the_pool(void *pool, const tally_oom *oom) {
    (void)oom;
    void *block = NULL;
    require(tally_alloc(pool, 64 * MIB, 0, S1, &block) == TALLY_ERROR_OUT_OF_MEMORY);
    require_ok(tally_free(pool, t.block));
    require_ok(tally_retire_stream(pool, S1));
    require_ok(tally_configure(pool, "virtual_memory:False"));
    return 1;
}

static void a_request_outlives_the_stream_and_the_heap_that_it_began_with(void **state) {
    (void)state;
    rig r = rig_open(RIG_SIM, "capacity:64MiB", NULL);
    t.block = must_alloc_on(r.pool, 40 * MIB, S1);
    assert_ok(tally_set_pressure_callback(r.pool, upset_the_pool, r.pool));
    void *block = must_alloc_on(r.pool, 40 * MIB, S1);
    rig_write(&r, S1, block, 40 * MIB);
    assert_ok(tally_free(r.pool, block));
    rig_close(&r);
}

static tally_status alloc_by_front_door(void *context, uint64_t size, uint64_t alignment,
                                        tally_stream stream, void **pointer) {
    (void)context;
    return tally_default_alloc(TALLY_CPU, size, alignment, stream, pointer);
}

static tally_status free_by_front_door(void *context, void *pointer, uint64_t size,
                                       tally_stream stream) {
    (void)context, (void)size, (void)stream;
    return tally_default_free(pointer);
}

static tally_status trim_the_default(void *context) {
    (void)context;
    tally_allocator *allocator = NULL;
    require_ok(tally_default_allocator(TALLY_CPU, &allocator));
    return tally_trim(allocator);
}

static void an_override_that_calls_itself_is_stopped_before_the_stack_ends(void **state) {
    (void)state;
    const tally_allocator_callbacks callbacks = {.struct_size = sizeof callbacks,
                                                 .name = "loop",
                                                 .alloc = alloc_by_front_door,
                                                 .free = free_by_front_door,
                                                 .trim = trim_the_default};
    tally_allocator *loop = NULL;
    void *block = NULL;
    assert_ok(tally_allocator_create(&callbacks, &loop));
    assert_ok(tally_set_device_override(TALLY_CPU, loop, NULL));
    assert_status(TALLY_ERROR_IN_USE, tally_default_alloc(TALLY_CPU, 1, 0, NULL, &block));
    assert_contains(tally_last_error(), "`alloc` of allocator 'loop' calls itself");
    assert_status(TALLY_ERROR_IN_USE, tally_trim(loop));
    assert_contains(tally_last_error(), "`trim` of allocator 'loop' calls itself");
    assert_ok(tally_set_device_override(TALLY_CPU, NULL, NULL));
    warm_cache(loop, 1);
    assert_ok(tally_allocator_destroy(loop));
    assert_ok(tally_device_close(TALLY_CPU));
}

int main(void) {
    (void)scratch_folder();
    alarm(120);
    const struct CMUnitTest reentry[] = {
        cmocka_unit_test(a_backend_that_calls_back_is_refused),
        cmocka_unit_test(a_subscriber_or_walk_that_calls_back_is_refused),
        cmocka_unit_test(a_pressure_callback_cannot_destroy_the_allocator_that_waits_for_it),
        cmocka_unit_test(a_request_outlives_the_stream_and_the_heap_that_it_began_with),
        cmocka_unit_test(an_override_that_calls_itself_is_stopped_before_the_stack_ends),
    };
    return cmocka_run_group_tests(reentry, NULL, NULL);
}
