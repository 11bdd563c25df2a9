/* A parent's view of its workers. */
#include "workers.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <tallyheap/events.h>
#include <unistd.h>

static tally_status ask_for(int64_t worker_id) {
    tally_totals totals = TALLY_INIT(tally_totals);
    return tally_get_worker_totals("card-A", worker_id, &totals);
}

static void one_process_commits_while_another_releases(void **state) {
    (void)state;
    const worker other = worker_start();
    worker_do(&other, commit_arena, 30 * MIB);
    const tally_budget before = budget_of(card, GIB, 0);
    commit_arena(20 * MIB);
    worker_do(&other, release_arena, 0);
    const tally_budget after = budget_of(card, GIB, 0);
    assert_is(after.own_bytes - before.own_bytes, 20 * MIB);
    assert_is(after.footprint_bytes - before.footprint_bytes, -10 * MIB);
    assert_is(after.available_bytes - before.available_bytes, 10 * MIB);
    release_arena(0);
    worker_finish(&other);
}

static void a_killed_worker_drops_out_and_device_free_stays_unset(void **state) {
    (void)state;
    const worker first = worker_start(), second = worker_start();
    worker_do(&first, allocate_block, 64 * MIB);
    worker_do(&first, declare_window, 16 * MIB);
    worker_do(&second, allocate_block, 32 * MIB);
    assert_is(workers_sum().footprint_bytes, 112 * MIB);
    assert_is(term_bytes(workers_sum(), TALLY_TERM_EXTERNAL, "external"), 16 * MIB);
    assert_is(workers_sum().process_count, 2);
    assert_is(workers_sum().peak_footprint_bytes, TALLY_UNSET);
    assert_is(board_files_of(second.pid, NULL), 1);

    worker_kill_unreaped(&second);
    assert_is(workers_sum().footprint_bytes, 80 * MIB);
    assert_is(board_files_of(second.pid, NULL), 0);
    const tally_budget budget = budget_of(card, 128 * MIB, 8 * MIB);
    assert_is(budget.worker_bytes, 80 * MIB);
    assert_is(budget.available_bytes, 40 * MIB);
    assert_is(budget.device_free_bytes, TALLY_UNSET);
    assert_is(budget.unexplained_bytes, TALLY_UNSET);
    worker_kill(&second);
    worker_finish(&first);
    assert_is(board_files_of(first.pid, NULL), 0);
}

static void no_workers_and_an_unknown_worker_are_different_errors(void **state) {
    (void)state;
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_status(TALLY_ERROR_NO_WORKERS, tally_sum_worker_totals("card-A", &totals));
    assert_status(TALLY_ERROR_NO_WORKERS, ask_for(0));
    assert_contains(tally_last_error(), "has no workers");

    const worker only = worker_start();
    worker_do(&only, declare_window, 5);
    assert_is(term_bytes(worker_totals(only.pid), TALLY_TERM_EXTERNAL, "window"), 5);
    assert_status(TALLY_ERROR_UNKNOWN_WORKER, ask_for(0));
    assert_contains(tally_last_error(), "unknown worker id 0");
    assert_status(TALLY_ERROR_UNKNOWN_WORKER, ask_for(getpid()));
    worker_do(&only, set_id, 0);
    assert_is(worker_totals(0).peak_footprint_bytes, 5);
    assert_status(TALLY_ERROR_UNKNOWN_WORKER, ask_for(only.pid));
    assert_status(TALLY_ERROR_UNKNOWN_DEVICE, tally_sum_worker_totals("custom:0", &totals));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_sum_worker_totals(NULL, &totals));
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_set_worker_id(-1));

    const worker twin = worker_start();
    worker_do(&twin, set_id, 0);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, ask_for(0));
    assert_contains(tally_last_error(), "ambiguous");
    worker_finish(&twin);
    worker_finish(&only);
}

static void give_back_inherited(int64_t block) {
    tally_allocator *pool = NULL;
    require_ok(tally_default_allocator(card, &pool));
    require_ok(tally_free(pool, (void *)(uintptr_t)block));
    require_ok(tally_trim(pool));
    release_arena(0);
}

static void a_forked_child_does_not_count_its_parents_memory(void **state) {
    (void)state;
    const tally_device cards_own = card;
    const tally_device devices[] = {TALLY_CPU, cards_own};
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        card = devices[i];
        void *block = NULL;
        assert_ok(tally_default_alloc(card, 64 * MIB, 0, NULL, &block));
        commit_arena(8 * MIB);
        declare_window(MIB);
        const worker child = worker_start();
        worker_do(&child, set_id, 1);
        assert_is(budget_of(card, GIB, 0).worker_bytes, 0);
        worker_do(&child, allocate_block, 32 * MIB);
        worker_do(&child, commit_arena, 4 * MIB);
        assert_is(budget_of(card, GIB, 0).worker_bytes, 36 * MIB);
        worker_do(&child, release_arena, 0);
        worker_do(&child, give_back_inherited, (int64_t)(uintptr_t)block);
        assert_is(budget_of(card, GIB, 0).worker_bytes, 32 * MIB);
        worker_finish(&child);

        assert_is(totals_of(card).footprint_bytes, 73 * MIB);
        assert_is(board_files_of(getpid(), NULL), 1);
        give_back_inherited((int64_t)(uintptr_t)block);
        declare_window(0);
    }
}

static void expect_budget_shares(int64_t other_bytes) {
    const tally_budget budget = budget_of(card, GIB, 0);
    require(budget.own_bytes == 10 && budget.worker_bytes == 200);
    require(budget.other_bytes == other_bytes);
}

static void workers_of_workers_count_even_when_orphaned(void **state) {
    (void)state;
    skip_under_emulation("qemu has no subreapers");
    assert_is(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
    const worker sibling = worker_start();
    worker_do(&sibling, declare_window, 3000);
    const worker grandchild = worker_prepare();
    const worker middle = worker_start();
    worker_do(&middle, declare_window, 10);
    worker_do(&middle, set_id, 7);
    worker_do(&middle, fork_worker_on, grandchild.far_end);
    close(grandchild.far_end);
    worker_do(&grandchild, declare_window, 200);
    assert_is(workers_sum().footprint_bytes, 3210);
    worker_do(&middle, expect_budget_shares, 3000);

    worker_do(&grandchild, set_id, 7);
    assert_is(worker_totals(7).footprint_bytes, 10);
    /* A child that lives on must not keep its parent on the board. */
    worker_kill(&middle);
    assert_is(worker_totals(7).footprint_bytes, 200);
    assert_is(workers_sum().footprint_bytes, 3200);

    worker_finish(&sibling);
    int status = -1;
    worker_begin(&grandchild, NULL, 0);
    assert_true(wait(&status) > 0);
    assert_is(status, 0);
}

static void open_cards_in_reverse(int64_t size) {
    require_ok(tally_device_close(card));
    require_ok(tally_declare_external(open_card("card-B"), "window", 1));
    card = open_card("card-A");
    allocate_block(size);
}

static void close_card(int64_t unused) {
    (void)unused;
    require_ok(tally_device_close(card));
}

static void devices_match_by_identity_and_not_by_index(void **state) {
    (void)state;
    const worker plain = worker_start(), reversed = worker_start();
    worker_do(&plain, commit_arena, 2 * MIB);
    worker_do(&reversed, open_cards_in_reverse, 32 * MIB);
    assert_string_equal(worker_totals(plain.pid).device, "custom:0");
    assert_string_equal(worker_totals(reversed.pid).device, "custom:1");
    assert_is(workers_sum().footprint_bytes, 34 * MIB);

    /* This process has not opened the other card. */
    tally_totals other = TALLY_INIT(tally_totals);
    assert_ok(tally_sum_worker_totals("card-B", &other));
    assert_is(other.footprint_bytes, 1);
    assert_ok(tally_get_worker_totals("card-B", plain.pid, &other));
    assert_is(other.footprint_bytes + other.process_count, 0);

    worker_do(&plain, release_arena, 0);
    worker_do(&plain, declare_window, 9);
    worker_do(&plain, close_card, 0);
    assert_is(worker_totals(plain.pid).footprint_bytes, 0);
    assert_is(workers_sum().process_count, 1);
    worker_finish(&plain);
    worker_finish(&reversed);
}

static void use_an_unnamed_card(int64_t size) {
    card = open_card(NULL);
    declare_window(size);
}

static void devices_without_identity_match_only_through_fork(void **state) {
    (void)state;
    const tally_device named = card;
    const worker stranger = worker_start();
    card = open_card(NULL);
    const worker heir = worker_start();
    worker_do(&stranger, use_an_unnamed_card, 100);
    worker_do(&heir, declare_window, 1);
    assert_is(budget_of(card, GIB, 0).footprint_bytes, 1);
    worker_finish(&stranger);
    worker_finish(&heir);
    assert_ok(tally_device_close(card));
    card = named;
}

static void churn(int64_t unused) {
    (void)unused;
    for (;;) {
        commit_arena(8 * MIB);
        release_arena(0);
    }
}

static void a_busy_or_stopped_worker_is_always_read_whole(void **state) {
    (void)state;
    const worker busy = worker_start();
    worker_do(&busy, declare_window, 77);
    worker_begin(&busy, churn, 0);
    int seen[2] = {0};
    for (int round = 0; round < 200 || !seen[0] || !seen[1]; round++) {
        for (int query = 0; query < 10; query++) {
            if (query == 9) {
                assert_is(kill(busy.pid, SIGSTOP), 0);
                assert_is(waitpid(busy.pid, NULL, WUNTRACED), busy.pid);
            }
            const tally_totals totals = worker_totals(busy.pid);
            const bool has_arena = totals.term_count == 4;
            assert_is(term_bytes(totals, TALLY_TERM_ARENA, "heap"), has_arena ? 8 * MIB : 0);
            assert_is(totals.external_bytes, 77);
            seen[has_arena]++;
        }
        assert_is(kill(busy.pid, SIGCONT), 0);
    }
    worker_kill(&busy);
}

static void become_another_program(int64_t unused) {
    (void)unused;
    execl("/bin/sleep", "sleep", "100", NULL);
}

static void a_pid_that_lives_on_as_another_program_is_no_worker(void **state) {
    (void)state;
    const worker former = worker_start();
    worker_do(&former, declare_window, 5);
    worker_begin(&former, become_another_program, 0);
    for (int i = 0; i < 30000 && ask_for(former.pid) == TALLY_OK; i++)
        usleep(1000);
    assert_status(TALLY_ERROR_NO_WORKERS, ask_for(former.pid));
    assert_is(kill(former.pid, 0), 0);
    worker_kill(&former);
}

static void *blocks[2];

static void take_block(int64_t index) {
    require_ok(tally_default_alloc(TALLY_CPU, 3 * MIB, 0, NULL, &blocks[index]));
}

static void free_block(int64_t index) {
    tally_allocator *pool = NULL;
    require_ok(tally_default_free(blocks[index]));
    require_ok(tally_default_allocator(TALLY_CPU, &pool));
    require_ok(tally_verify(pool));
}

static tally_totals on_the_cpu(void) {
    tally_totals sum = TALLY_INIT(tally_totals);
    assert_ok(tally_sum_worker_totals("cpu", &sum));
    return sum;
}

static void live_bytes_follow_cache_hits_and_leave_out_the_parents_blocks(void **state) {
    (void)state;
    take_block(0);
    const int64_t size = totals_of(TALLY_CPU).live_bytes;
    assert_at_least(size, 3 * MIB);
    const worker child = worker_start();
    worker_do(&child, take_block, 1);
    assert_is(on_the_cpu().live_bytes, size);
    worker_do(&child, free_block, 0);
    assert_is(on_the_cpu().live_bytes, size);
    const int64_t committed = on_the_cpu().committed_bytes;
    worker_do(&child, free_block, 1);
    assert_is(on_the_cpu().live_bytes, 0);
    worker_do(&child, take_block, 1);
    assert_is(on_the_cpu().live_bytes, size);
    assert_is(on_the_cpu().committed_bytes, committed);
    worker_finish(&child);
    assert_is(totals_of(TALLY_CPU).live_bytes, size);
    free_block(0);
    assert_is(totals_of(TALLY_CPU).live_bytes, 0);
}

static tally_allocator *full_pool;

static void borrow_and_free(int64_t size) {
    void *block = NULL;
    require_ok(tally_alloc(full_pool, (uint64_t)size, 0, NULL, &block));
    require_ok(tally_verify(full_pool));
    require_ok(tally_free(full_pool, block));
    require_ok(tally_verify(full_pool));
}

static void a_block_borrowed_from_the_parents_memory_leaves_no_live_bytes(void **state) {
    (void)state;
    assert_ok(tally_pool_create(TALLY_CPU, "limit:2MiB", &full_pool));
    void *block = must_alloc(full_pool, KIB);
    const worker child = worker_start();
    worker_do(&child, borrow_and_free, 4 * KIB);
    worker_finish(&child);
    assert_ok(tally_free(full_pool, block));
    assert_ok(tally_allocator_destroy(full_pool));
}

static void a_child_that_shares_its_parents_segments_claims_no_live_bytes(void **state) {
    (void)state;
    void *block = NULL;
    assert_ok(tally_default_alloc(card, 512, 0, NULL, &block));
    const worker child = worker_start();
    worker_do(&child, allocate_block, 512);
    worker_do(&child, allocate_block, 32 * MIB);
    assert_is(workers_sum().live_bytes, TALLY_UNSET);
    worker_finish(&child);
    assert_ok(tally_default_free(block));
}

static tally_observer *observer;

static void report(uint32_t kind, int64_t address, uint64_t size) {
    const tally_event event = {
        .struct_size = sizeof event, .kind = kind, .address = (uint64_t)address, .size = size};
    require_ok(tally_observer_report(observer, &event));
}

static void report_alloc(int64_t address) {
    report(TALLY_EVENT_ALLOC, address, 512);
}

static void report_free(int64_t address) {
    report(TALLY_EVENT_FREE, address, 0);
}

static void report_commit(int64_t size) {
    report(TALLY_EVENT_COMMIT, 0, (uint64_t)size);
}

static void observed_blocks_are_live_bytes_too(void **state) {
    (void)state;
    tally_allocator *pool = NULL;
    assert_ok(tally_default_allocator(card, &pool));
    assert_ok(tally_trim(pool));
    const int64_t before = totals_of(card).live_bytes;
    assert_ok(tally_observer_create(card, "theirs", &observer));
    report_alloc(512);
    assert_is(totals_of(card).live_bytes, before + 512);
    const worker child = worker_start();
    worker_do(&child, report_commit, MIB);
    worker_do(&child, report_alloc, 1024);
    worker_do(&child, report_alloc, 2048);
    worker_do(&child, report_free, 512);
    worker_do(&child, report_free, 1024);
    assert_is(workers_sum().live_bytes, 512);
    worker_finish(&child);
    assert_ok(tally_observer_destroy(observer));
    assert_is(totals_of(card).live_bytes, before);
}

static void declare_on_other_devices(int64_t size) {
    require_ok(tally_declare_external(open_card("card-0"), "window", (uint64_t)size));
    require_ok(tally_declare_external(TALLY_CPU, "window", 1000));
}

static void note_chip(void *text, const tally_totals *chip) {
    snprintf((char *)text + strlen(text), 100, "%s=%d/%d ", chip->identity,
             (int)chip->footprint_bytes, (int)chip->process_count);
}

static void one_call_gives_each_chip_and_their_sum(void **state) {
    (void)state;
    tally_totals sum = TALLY_INIT(tally_totals);
    char chips[1000] = "";
    assert_status(TALLY_ERROR_NO_WORKERS, tally_sum_worker_chips(&sum, note_chip, chips));
    declare_window(5000);
    const worker first = worker_start(), second = worker_start();
    worker_do(&first, declare_window, 1);
    worker_do(&second, declare_window, 20);
    worker_do(&second, declare_on_other_devices, 300);
    assert_status(TALLY_ERROR_INVALID_ARGUMENT, tally_sum_worker_chips(NULL, note_chip, chips));
    assert_ok(tally_sum_worker_chips(&sum, note_chip, chips));
    assert_non_null(strstr(chips, "card-0=300/1 card-A=21/2 "));
    assert_is(term_bytes(sum, TALLY_TERM_EXTERNAL, "external"), 321);
    assert_is(sum.process_count, 2);
    worker_finish(&second);
    assert_ok(tally_sum_worker_chips(&sum, NULL, NULL));
    assert_is(sum.footprint_bytes, 1);
    worker_finish(&first);
    declare_window(0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_process_commits_while_another_releases),
        cmocka_unit_test(a_killed_worker_drops_out_and_device_free_stays_unset),
        cmocka_unit_test(no_workers_and_an_unknown_worker_are_different_errors),
        cmocka_unit_test(a_forked_child_does_not_count_its_parents_memory),
        cmocka_unit_test(workers_of_workers_count_even_when_orphaned),
        cmocka_unit_test(devices_match_by_identity_and_not_by_index),
        cmocka_unit_test(devices_without_identity_match_only_through_fork),
        cmocka_unit_test(a_busy_or_stopped_worker_is_always_read_whole),
        cmocka_unit_test(a_pid_that_lives_on_as_another_program_is_no_worker),
        cmocka_unit_test(one_call_gives_each_chip_and_their_sum),
        cmocka_unit_test(live_bytes_follow_cache_hits_and_leave_out_the_parents_blocks),
        cmocka_unit_test(a_block_borrowed_from_the_parents_memory_leaves_no_live_bytes),
        cmocka_unit_test(observed_blocks_are_live_bytes_too),
        cmocka_unit_test(a_child_that_shares_its_parents_segments_claims_no_live_bytes),
    };
    return cmocka_run_group_tests(tests, open_private_board, close_private_board);
}
