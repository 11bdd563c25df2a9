/* Opening a driver, and what a backend owes to the program around it. */
#include "card_rig.h"
#include "support/scratch.h"

#include "backend/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <tallyheap/backend.h>
#include <tallyheap/totals.h>
#include <unistd.h>

static void a_missing_driver_is_named(void **state) {
    (void)state;
    const char *cases[][3] = {{"cuda", "libcuda.so.1", "libcuda.so.1"},
                              {"cuda-pinned:1", "libcuda.so.1", "libcuda.so.1"},
                              {"ascend", "libacl_rt.so", "libascendcl.so"},
                              {"hip", "libamdhip64.so.7", "libamdhip64.so.5"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tally_device device = 0;
        const tally_status status = tally_device_find(cases[i][0], &device);
        if (status == TALLY_OK || strstr(tally_last_error(), "no driver") == NULL) {
            /* Only a machine that has the real driver may get this far. */
            assert_true(dlopen(cases[i][1], RTLD_NOW) || dlopen(cases[i][2], RTLD_NOW) ||
                        dlopen("libamdhip64.so.6", RTLD_NOW));
            continue;
        }
        assert_status(TALLY_ERROR_UNKNOWN_DEVICE, status);
        for (size_t part = 0; part < 3; part++)
            assert_contains(tally_last_error(), cases[i][part]);
    }
}

static void a_library_that_lacks_a_required_symbol_is_called_too_old(void **state) {
    (void)state;
    static void *present, *absent = &absent;
    const char *const names[] = {"libnothing-of-this-name.so", card.setup->library, NULL};
    th_symbol symbols[] = {
        {"standin_get", &present, TH_REQUIRED}, {"futureCall", &absent, TH_REQUIRED}, {0}};
    th_library library = {.names = names, .symbols = symbols};
    assert_status(TALLY_ERROR_UNSUPPORTED, th_library_load(&library));
    assert_contains(tally_last_error(), "libcuda.so.1 is too old: it lacks futureCall");

    symbols[1].need = TH_OPTIONAL;
    assert_ok(th_library_load(&library));
    assert_non_null(present);
    assert_null(absent);
}

static void a_device_opens_on_first_use(void **state) {
    (void)state;
    const uint32_t kind = card.setup == &cuda     ? TALLY_KIND_CUDA
                          : card.setup == &ascend ? TALLY_KIND_ASCEND
                                                  : TALLY_KIND_HIP;
    void *block = NULL;
    assert_is(count_of("calls"), 0);
    assert_ok(tally_default_alloc(TALLY_DEVICE(kind, 1), 1000, 0, NULL, &block));
    assert_is(count_of("used_bytes"), PAGE);

    card.standin_use_device(1);
    queue_write(NULL, block, 1000, 7);
    assert_ok(tally_default_free(block));
    assert_ok(tally_device_close(TALLY_DEVICE(kind, 1)));
    assert_is(count_of("used_bytes"), 0);
    assert_is(count_of("context_references"), 0);
    assert_is(count_of("violations"), 0);
}

static void an_index_that_the_driver_lacks_is_refused(void **state) {
    (void)state;
    tally_device device = 0;
    assert_status(TALLY_ERROR_UNKNOWN_DEVICE, find_card(":2", &device));
    assert_contains(tally_last_error(), ":2: the driver reports 2 devices");
    card.standin_set("devices", 0);
    assert_status(TALLY_ERROR_UNKNOWN_DEVICE, find_card("", &device));
    assert_contains(tally_last_error(), "the driver reports 0 devices");
    assert_is(count_of("violations"), 0);
}

static void a_failed_opening_holds_nothing_and_can_be_tried_again(void **state) {
    (void)state;
    int refusals = 0;
    for (int64_t nth = 1; count_of("injected_failures") == nth - 1; nth++) {
        tally_device device = 0;
        card.standin_fail(nth, 1, false);
        const tally_status status = find_card("", &device);
        card.standin_fail(0, 0, false);
        if (status == TALLY_OK) {
            assert_ok(tally_device_close(device));
        } else {
            assert_status(TALLY_ERROR_DRIVER, status);
            assert_contains(tally_last_error(), "injected failure");
            refusals++;
        }
        assert_is(count_of("context_references"), 0);
    }
    assert_at_least(refusals, 2);
    assert_is(count_of("violations"), 0);
}

static void a_driver_error_keeps_its_code_and_text_and_leaves_true_books(void **state) {
    (void)state;
    char code[32];
    snprintf(code, sizeof code, "code %d, ", card.setup->injected_code);
    card_open(64 * MIB, NULL);
    void *block = NULL;
    card.standin_fail(1, 1000, false);
    assert_status(TALLY_ERROR_DRIVER, tally_alloc(card.pool, 4 * MIB, 0, card.s1, &block));
    assert_contains(tally_last_error(), card.setup->kind);
    assert_contains(tally_last_error(), code);
    assert_contains(tally_last_error(), "injected failure");
    card.standin_fail(0, 0, false);
    assert_is(stats_of(card.pool).allocated.all.current, 0);
    card_verify();
    assert_ok(tally_free(card.pool, alloc_on(card.s1, 4 * MIB)));
    card_close();
}

static void a_full_device_is_out_of_memory_with_the_drivers_figures(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    void *block = alloc_on(card.s1, 48 * MIB);
    const tally_oom oom = expect_oom(card.pool, 32 * MIB, card.s1, TALLY_OOM_FULL);
    assert_is(oom.device_total_bytes, 64 * MIB);
    assert_is(oom.device_free_bytes, 16 * MIB);
    assert_ok(tally_free(card.pool, block));
    card_close();
}

/* Reaches every kind of memory call and event call, from a stream of the pool's own device. */
static void exercise_the_pool(void) {
    void *block = alloc_on(card.s1, 4 * MIB);
    require_ok(tally_declare_use(card.pool, block, card.s2));
    queue_write(card.s2, block, 4 * MIB, 1);
    require_ok(tally_free(card.pool, block));
    require_ok(tally_trim(card.pool));
    require(committed_of(card.pool) == 0);
}

static void the_callers_device_and_capture_mode_are_left_as_found(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    card.standin_use_device(1);
    exercise_the_pool();
    assert_is(card.standin_current_device(), 1);
    assert_is(card.standin_capture_mode(), STANDIN_CAPTURE_GLOBAL);

    void *block = NULL;
    card.standin_fail(1, 1, false);
    assert_status(TALLY_ERROR_DRIVER, tally_alloc(card.pool, MIB, 0, card.s1, &block));
    assert_is(card.standin_current_device(), 1);
    assert_is(card.standin_capture_mode(), STANDIN_CAPTURE_GLOBAL);

    card_close();
    assert_is(card.standin_current_device(), 1);
    assert_ok(find_card("", &card.device));
    assert_is(card.standin_current_device(), 1);
}

static void *exercise_without_a_context(void *device_afterwards) {
    exercise_the_pool();
    *(int *)device_afterwards = card.standin_current_device();
    return NULL;
}

static void a_thread_without_a_context_can_use_the_pool(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    int device_afterwards = 7;
    run_on_another_thread(exercise_without_a_context, &device_afterwards);
    /* Only CUDA can put a thread back to having none. */
    assert_is(device_afterwards, card.setup == &cuda ? STANDIN_NO_DEVICE : 0);
    card_close();
}

static void require_refusal_after_fork(tally_status status) {
    require(status == TALLY_ERROR_UNSUPPORTED && strstr(tally_last_error(), "forked") != NULL);
}

static _Noreturn void live_as_a_forked_child(void *const inherited[2]) {
    const int64_t calls = count_of("calls");
    void *block = NULL;
    tally_device other = 0;
    require_refusal_after_fork(tally_alloc(card.pool, MIB, 0, card.s1, &block));
    require_refusal_after_fork(tally_alloc(card.pool, MIB, 0, card.s2, &block));
    require_refusal_after_fork(find_card(":1", &other));
    require_ok(tally_free(card.pool, inherited[0]));
    require_ok(tally_free(card.pool, inherited[1]));
    require_refusal_after_fork(tally_trim(card.pool));
    require_ok(tally_verify(card.pool));
    require(count_of("calls") == calls);
    _exit(0);
}

static void a_forked_child_never_reaches_the_driver_or_the_parents_cache(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        (variant & 1 ? card_open_pinned : card_open)(64 * MIB,
                                                     variant & 2 ? "record_at_free:True" : NULL);
        void *live[] = {alloc_on(card.s1, MIB), alloc_on(card.s1, MIB)};
        assert_ok(tally_declare_use(card.pool, live[0], card.s2));
        assert_ok(tally_free(card.pool, alloc_on(card.s1, MIB)));
        const pid_t child = fork_mortal();
        if (child == 0)
            live_as_a_forked_child(live);
        assert_is(status_of_child(child), 0);
        free_all(card.pool, live, COUNT_OF(live));
        card_close();
    }
}

static void a_forked_child_at_its_limit_borrows_nothing_from_the_parent(void **state) {
    (void)state;
    card_open_pinned(64 * MIB, "limit:2MiB");
    void *live = alloc_on(card.s1, 4 * KIB);
    const pid_t child = fork_mortal();
    if (child == 0) {
        void *block = NULL;
        require_refusal_after_fork(tally_alloc(card.pool, 4 * KIB, 0, NULL, &block));
        _exit(0);
    }
    assert_is(status_of_child(child), 0);
    assert_ok(tally_free(card.pool, live));
    card_close();
}

/* As after a kernel's fault, or in a static destructor that runs after the driver's own. */
static void ordinary_frees_succeed_when_every_driver_call_fails(void **state) {
    (void)state;
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        (is_pinned ? card_open_pinned : card_open)(64 * MIB, "cache_limit:0");
        void *blocks[] = {busy_block(card.s1, 4 * MIB), busy_block(card.s1, 4 * MIB)};
        assert_ok(tally_declare_use(card.pool, blocks[0], card.s2));
        card.standin_fail(1, 1000, false);
        free_all(card.pool, blocks, COUNT_OF(blocks));
        assert_status(TALLY_ERROR_DRIVER, tally_trim(card.pool));
        card.standin_fail(0, 0, false);
        card_close();
    }
}

static void no_error_of_ours_is_left_for_the_framework_to_find(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    exercise_the_pool();
    assert_at_least(count_of("host_waits"), 1);
    assert_is(card.standin_last_error(), 0);
    void *block = alloc_on(card.s1, 48 * MIB);
    expect_oom(card.pool, 32 * MIB, card.s1, TALLY_OOM_FULL);
    assert_is(card.standin_last_error(), 0);
    assert_ok(tally_free(card.pool, block));
    card_close();
}

static void virtual_memory_is_used_where_the_device_and_the_options_allow(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    warm_cache(card.pool, 4 * MIB);
    assert_is(count_of("reserved_bytes") > 0, card.setup->has_virtual_memory);
    card_close();
}

static void hip_before_version_6_gets_no_virtual_memory(void **state) {
    (void)state;
    card.standin_set("version", 5);
    assert_ok(find_card("", &card.device));
    card.pool = new_pool(card.device, "virtual_memory:True");
    warm_cache(card.pool, 4 * MIB);
    assert_is(count_of("reserved_bytes"), 0);
    card_close();
}

static void ascend_leaves_room_behind_every_block(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    const int64_t sizes[] = {1, 32, 479, 480, 481, 512, 4096, MIB - 1, MIB, PAGE, 3 * MIB + 17};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t touched = (sizes[i] + 31) / 32 * 32 + 32;
        void *pair[] = {must_alloc_on(card.pool, sizes[i], card.s1),
                        must_alloc_on(card.pool, sizes[i], card.s1)};
        for (size_t j = 0; j < 2; j++) {
            assert_is((int64_t)((uintptr_t)pair[j] % 64), 0);
            queue_write(card.s1, pair[j], touched, j);
        }
        assert_false(ranges_overlap(pair[0], touched, pair[1], touched));
        free_all(card.pool, pair, 2);
    }
    card_close();
}

static void a_warm_operation_on_one_stream_makes_no_driver_call(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    int64_t calls_when_warm = 0;
    for (int step = 0; step < 100; step++) {
        calls_when_warm = step == 2 ? count_of("calls") : calls_when_warm;
        for (int i = 0; i < 2; i++) {
            tally_stream stream = i == 0 ? card.s1 : NULL;
            void *blocks[] = {busy_block(stream, 4096), busy_block(stream, 3 * MIB),
                              busy_block(stream, 512)};
            free_all(card.pool, blocks, COUNT_OF(blocks));
        }
    }
    assert_is(count_of("calls"), calls_when_warm);
    card_close();
}

static void the_default_stream_can_stitch_trim_and_close(void **state) {
    (void)state;
    card_open(128 * MIB, NULL);
    void *first = busy_block(NULL, 50 * MIB);
    void *between = busy_block(NULL, 4 * MIB);
    assert_ok(tally_free(card.pool, first));
    assert_ok(tally_free(card.pool, overwrite_new_block(NULL, 88 * MIB)));
    assert_ok(tally_free(card.pool, between));
    card_close();
}

static void pinned_memory_is_not_rounded_to_a_power_of_two(void **state) {
    (void)state;
    card_open_pinned(GIB, NULL);
    for (int i = 0; i < 2; i++) {
        char *block = alloc_on(card.s1, 129 * MIB + MIB / 2);
        block[0] = block[129 * MIB] = 1;
        assert_ok(tally_free(card.pool, block));
    }
    assert_at_most(stats_of(card.pool).committed.all.peak, 130 * MIB);
    assert_is(count_of("allocate_calls"), 1);
    card_close();
}

static void more_than_can_be_pinned_is_out_of_memory(void **state) {
    (void)state;
    card_open_pinned(64 * MIB, NULL);
    void *block = NULL;
    assert_status(TALLY_ERROR_OUT_OF_MEMORY, tally_alloc(card.pool, GIB, 0, card.s1, &block));
    card_close();
}

static void the_host_gets_no_pinned_block_that_a_stream_still_reads(void **state) {
    (void)state;
    for (int64_t room = 1; room <= 2; room++) {
        card_open_pinned(room * 16 * MIB, NULL);
        void *first = busy_block(card.s1, 16 * MIB);
        assert_ok(tally_free(card.pool, first));
        assert_is(stats_of(card.pool).pending.all.current, 16 * MIB);
        void *second = alloc_on(card.s1, 16 * MIB);
        memset(second, 7, 4096);
        assert_is(count_of("host_waits"), room == 1);
        assert_ok(tally_free(card.pool, second));
        card_close();
    }
}

static void pinned_memory_does_not_count_against_the_card(void **state) {
    (void)state;
    card_open_pinned(64 * MIB, NULL);
    void *pinned = alloc_on(card.s1, 16 * MIB);
    tally_device own = 0;
    void *block = NULL;
    assert_ok(find_card("", &own));
    assert_ok(
        tally_default_alloc(own, (uint64_t)(32 * MIB - card.setup->padding), 0, NULL, &block));
    tally_budget budget = TALLY_INIT(tally_budget);
    assert_ok(tally_get_budget(own, TALLY_UNSET, 0, &budget));
    assert_is(budget.own_bytes, 32 * MIB);
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_ok(tally_get_totals(card.device, &totals));
    assert_string_equal(totals.identity, "cpu");
    assert_is(totals.committed_bytes, 16 * MIB);
    assert_ok(tally_default_free(block));
    assert_ok(tally_device_close(own));
    assert_ok(tally_free(card.pool, pinned));
    card_close();
}

static void a_card_is_named_as_every_process_sees_it(void **state) {
    (void)state;
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_ok(find_card(":1", &card.device));
    assert_ok(tally_get_totals(card.device, &totals));
    assert_string_equal(totals.identity,
                        card.setup == &cuda     ? "GPU-01112131-4151-6171-8191-a1b1c1d1e1f1"
                        : card.setup == &ascend ? "NPU-01112131-4151-6171-8191-a1b1c1d1e1f1"
                                                : "PCI-0000:04:00.0");
    assert_ok(tally_device_close(card.device));
}

static void a_peer_reaches_present_and_future_memory(void **state) {
    (void)state;
    card_open(256 * MIB, NULL);
    tally_device peer = 0;
    assert_ok(find_card(":1", &peer));
    void *blocks[4] = {alloc_on(card.s1, 50 * MIB), alloc_on(card.s1, 4096)};
    assert_ok(tally_free(card.pool, alloc_on(card.s1, 8 * MIB)));
    for (int repeat = 0; repeat < 2; repeat++)
        assert_ok(tally_enable_peer_access(card.device, peer));
    assert_is(card.standin_current_device(), 0);
    blocks[2] = alloc_on(card.s1, 8 * MIB);
    blocks[3] = alloc_on(card.s2, 50 * MIB);

    tally_stream visitor = stream_on_device(1);
    const int64_t sizes[] = {50 * MIB, 4096, 8 * MIB, 50 * MIB};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        queue_write(visitor, blocks[i], sizes[i], i);
        finish(visitor);
        queue_check(card.s1, blocks[i], sizes[i], i);
        finish(card.s1);
    }
    free_all(card.pool, blocks, COUNT_OF(blocks));
    assert_ok(tally_device_close(peer));
    card_close();
}

static void a_peer_that_was_closed_can_be_given_access_again(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    tally_device peer = 0;
    assert_ok(find_card(":1", &peer));
    assert_ok(tally_enable_peer_access(card.device, peer));
    assert_ok(tally_device_close(peer));
    assert_ok(tally_enable_peer_access(card.device, peer));
    tally_stream visitor = stream_on_device(1);
    void *block = alloc_on(card.s1, 4 * MIB);
    queue_write(visitor, block, 4 * MIB, 5);
    finish(visitor);
    assert_ok(tally_free(card.pool, block));
    assert_ok(tally_device_close(peer));
    card_close();
}

/* The usual reason for peer access: another device's stream copies from the block. */
static void a_free_after_a_peers_event_waits_for_it(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    tally_device peer = 0;
    assert_ok(find_card(":1", &peer));
    assert_ok(tally_enable_peer_access(card.device, peer));
    tally_stream visitor = stream_on_device(1);
    void *block = alloc_on(card.s1, 16 * MIB);
    queue_write(card.s1, block, 16 * MIB, 5);
    finish(card.s1);
    queue_check(visitor, block, 16 * MIB, 5);

    card.standin_use_device(1);
    void *event = card.standin_event_create();
    assert_is(card.standin_event_record(event, visitor), 0);
    assert_ok(tally_free_after(card.pool, block, event));
    assert_is(card.standin_event_destroy(event), 0);
    assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, 16 * MIB)));
    assert_ok(tally_device_close(peer));
    card_close();
}

static void another_devices_stream_can_hold_a_block(void **state) {
    (void)state;
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        (is_pinned ? card_open_pinned : card_open)(64 * MIB, NULL);
        tally_device peer = 0;
        assert_ok(find_card(":1", &peer));
        assert_ok(is_pinned ? TALLY_OK : tally_enable_peer_access(card.device, peer));
        tally_stream visitor = stream_on_device(1);
        void *block = alloc_on(card.s1, 16 * MIB);
        queue_write(visitor, block, 16 * MIB, 5);
        finish(visitor);
        queue_check(visitor, block, 16 * MIB, 5);
        assert_ok(tally_declare_use(card.pool, block, visitor));
        assert_ok(tally_free(card.pool, block));
        assert_ok(tally_free(card.pool, overwrite_new_block(card.s1, 16 * MIB)));
        assert_is(count_of("host_waits"), 0);
        assert_is(card.standin_current_device(), 0);
        assert_ok(tally_device_close(peer));
        card_close();
    }
}

static void the_data_callbacks_queue_real_work(void **state) {
    (void)state;
    for (int is_pinned = 0; is_pinned < 2; is_pinned++) {
        (is_pinned ? card_open_pinned : card_open)(64 * MIB, NULL);
        tally_backend table = TALLY_INIT(tally_backend);
        tally_stream stream = NULL;
        assert_ok(tally_device_get_backend(card.device, &table));
        assert_ok(table.stream_create(table.context, &stream));
        unsigned char *block = alloc_on(stream, 8192);
        const uint64_t address = (uintptr_t)block;
        assert_ok(table.fill(table.context, stream, address, 0xa5, 4096));
        /* AscendCL cannot queue a fill of host memory. */
        assert_is(block[0], is_pinned && card.setup->padding > 0 ? 0xa5 : 0);
        assert_ok(table.copy(table.context, stream, address + 4096, address + 2048, 2048));
        unsigned char seen[2] = {1, 1};
        assert_ok(table.read(table.context, stream, seen, address + 4096 + 2047, 2));
        assert_is(seen[0], 0xa5);
        assert_is(seen[1], 0);
        assert_ok(tally_free(card.pool, block));
        assert_ok(tally_retire_stream(card.pool, stream));
        assert_ok(table.stream_destroy(table.context, stream));
        card_close();
    }
}

static void a_peer_that_the_hardware_refuses_leaves_the_device_usable(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    card.standin_set("peer_access", 0);
    tally_device peer = 0;
    assert_ok(find_card(":1", &peer));
    assert_status(TALLY_ERROR_DRIVER, tally_enable_peer_access(card.device, peer));
    assert_contains(tally_last_error(), card.setup == &ascend ? "code 207000"
                                        : card.setup == &cuda ? "code 217"
                                                              : "code 101");
    assert_ok(tally_free(card.pool, busy_block(card.s1, 4 * MIB)));
    assert_ok(tally_device_close(peer));
    card_close();
}

static void only_a_device_of_the_same_kind_can_be_a_peer(void **state) {
    (void)state;
    card_open(64 * MIB, NULL);
    tally_device pinned = 0;
    assert_ok(find_card("-pinned:1", &pinned));
    assert_int_not_equal(tally_enable_peer_access(card.device, TALLY_CPU), TALLY_OK);
    assert_int_not_equal(tally_enable_peer_access(card.device, pinned), TALLY_OK);
    assert_ok(tally_device_close(pinned));
    card_close();
}

int main(int argc, char **argv) {
    (void)argc;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_missing_driver_is_named),
        ON(cuda, a_library_that_lacks_a_required_symbol_is_called_too_old),
        ON_EACH_VENDOR(a_device_opens_on_first_use),
        ON_EACH_VENDOR(an_index_that_the_driver_lacks_is_refused),
        ON_EACH_VENDOR(a_failed_opening_holds_nothing_and_can_be_tried_again),
        ON_EACH_CARD(a_driver_error_keeps_its_code_and_text_and_leaves_true_books),
        ON_EACH_CARD(a_full_device_is_out_of_memory_with_the_drivers_figures),
        ON_EACH_CARD(the_callers_device_and_capture_mode_are_left_as_found),
        ON_EACH_VENDOR(a_thread_without_a_context_can_use_the_pool),
        ON_EACH_CARD(a_forked_child_never_reaches_the_driver_or_the_parents_cache),
        ON_EACH_VENDOR(a_forked_child_at_its_limit_borrows_nothing_from_the_parent),
        ON_EACH_CARD(ordinary_frees_succeed_when_every_driver_call_fails),
        ON(hip, no_error_of_ours_is_left_for_the_framework_to_find),
        ON(hip_plain, no_error_of_ours_is_left_for_the_framework_to_find),
        ON_EACH_CARD(virtual_memory_is_used_where_the_device_and_the_options_allow),
        ON(hip_plain, hip_before_version_6_gets_no_virtual_memory),
        ON(ascend, ascend_leaves_room_behind_every_block),
        ON(ascend_plain, ascend_leaves_room_behind_every_block),
        ON_EACH_CARD(a_warm_operation_on_one_stream_makes_no_driver_call),
        ON_EACH_CARD(the_default_stream_can_stitch_trim_and_close),
        ON_EACH_VENDOR(pinned_memory_is_not_rounded_to_a_power_of_two),
        ON_EACH_VENDOR(more_than_can_be_pinned_is_out_of_memory),
        ON_EACH_VENDOR(the_host_gets_no_pinned_block_that_a_stream_still_reads),
        ON_EACH_VENDOR(pinned_memory_does_not_count_against_the_card),
        ON_EACH_VENDOR(a_card_is_named_as_every_process_sees_it),
        ON_EACH_CARD(a_peer_reaches_present_and_future_memory),
        ON_EACH_CARD(a_peer_that_was_closed_can_be_given_access_again),
        ON_EACH_CARD(a_free_after_a_peers_event_waits_for_it),
        ON_PER_THREAD_CARDS(another_devices_stream_can_hold_a_block),
        ON_EACH_CARD(the_data_callbacks_queue_real_work),
        ON_EACH_VENDOR(a_peer_that_the_hardware_refuses_leaves_the_device_usable),
        ON(cuda, only_a_device_of_the_same_kind_can_be_a_peer),
    };
    return run_apart(tests, argv);
}
