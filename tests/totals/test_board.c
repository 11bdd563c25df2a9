/* The board's files: private, optional, and never trusted. */
#include "ledger/board_format.h"
#include "support/random.h"
#include "workers.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

/* A worker with 100 bytes on the card, and its file opened for tampering. */
typedef struct victim {
    worker process;
    char path[256];
    int file;
    th_slot slots[2];
} victim;

static victim *victim_start(void) {
    static victim self;
    self.process = worker_start();
    worker_do(&self.process, declare_window, 99);
    worker_do(&self.process, declare_window, 100);
    assert_is(board_files_of(self.process.pid, self.path), 1);
    self.file = open(self.path, O_RDWR);
    assert_is(read(self.file, self.slots, sizeof self.slots), sizeof self.slots);
    return &self;
}

static void victim_write(const victim *self, const th_slot slots[2]) {
    assert_is(pwrite(self->file, slots, sizeof self->slots, 0), sizeof self->slots);
}

static void victim_end(const victim *self) {
    close(self->file);
    worker_kill(&self->process);
}

static int64_t seen_of_workers(void) {
    return budget_of(card, GIB, 0).worker_bytes;
}

static void a_half_written_update_shows_the_one_before(void **state) {
    (void)state;
    victim *v = victim_start();
    th_slot_newest(&v->slots[1])->device.terms[2].bytes = 12345;
    victim_write(v, v->slots);
    assert_is(seen_of_workers(), 99);
    victim_end(v);
}

static void a_worker_of_an_earlier_process_with_this_pid_is_not_ours(void **state) {
    (void)state;
    victim *v = victim_start();
    th_process_record record = th_slot_newest(&v->slots[0])->process;
    assert_is(record.lineage.keys[1].pid, getpid());
    assert_true(record.lineage.keys[1].start_time > 0);
    record.lineage.keys[1].start_time--;
    th_slot_write(&v->slots[0], &record, sizeof record);
    victim_write(v, v->slots);
    assert_is(seen_of_workers(), 0);
    assert_is(budget_of(card, GIB, 0).other_bytes, 100);
    victim_end(v);
}

static void a_dead_file_is_not_revived_by_a_live_process_with_its_pid(void **state) {
    (void)state;
    victim *v = victim_start();
    char path[300];
    snprintf(path, sizeof path, "%s.board", v->path);
    const int copy = open(path, O_WRONLY | O_CREAT, 0600);
    assert_is(write(copy, v->slots, sizeof v->slots), sizeof v->slots);
    close(copy);
    assert_is(seen_of_workers(), 100);
    assert_is(access(path, F_OK), -1);
    victim_end(v);
}

static void check_process(void *count, const tally_process *process) {
    ++*(int *)count;
    require(strlen(process->name) < TH_PROCESS_NAME_SIZE);
    for (int64_t i = 0; i < process->device_count; i++) {
        const tally_totals *totals = process->devices[i];
        require(totals->footprint_bytes >= 0 && strlen(totals->identity) < sizeof totals->identity);
        require(term_bytes(*totals, TALLY_TERM_POOLS, "pools") >= 0);
    }
}

static void no_contents_can_harm_a_reader(void **state) {
    (void)state;
    victim *v = victim_start();
    uint64_t seed = 1;
    int shown = 0;
    for (int round = 0; round < 3000; round++) {
        th_slot slots[2] = {v->slots[0], v->slots[1]};
        th_slot *slot = &slots[round % 2];
        th_board_record record = *th_slot_newest(slot);
        /* Half of the damage gets a valid checksum. */
        const bool is_sealed = round % 4 < 2;
        unsigned char *bytes = is_sealed ? (unsigned char *)&record : (unsigned char *)slot;
        memset(bytes + random_below(&seed, is_sealed ? 340 : sizeof *slot - 80),
               (int)random_below(&seed, 256), 1 + random_below(&seed, 80));
        if (is_sealed)
            th_slot_write(slot, &record, sizeof record);
        victim_write(v, slots);
        assert_ok(tally_visit_processes(TALLY_RELATION_WORKERS | TALLY_RELATION_OTHERS,
                                        check_process, &shown));
        assert_between(budget_of(card, GIB, 0).available_bytes, 0, GIB);
    }
    assert_at_least(shown, 1500);

    const off_t sizes[] = {(off_t)sizeof(th_slot) + 1, 1, 0, 64 * GIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_is(ftruncate(v->file, sizes[i]), 0);
        assert_is(seen_of_workers(), 0);
    }
    victim_end(v);
}

static void other_things_in_the_folder_are_left_alone(void **state) {
    (void)state;
    victim *v = victim_start();
    char paths[4][300];
    for (int i = 0; i < 4; i++)
        snprintf(paths[i], sizeof paths[i], "%s.%d.%s", v->path, i, i < 3 ? "board" : "txt");
    assert_is(mkfifo(paths[0], 0600), 0);
    assert_is(symlink(v->path, paths[1]), 0);
    assert_is(mkdir(paths[2], 0700), 0);
    close(open(paths[3], O_WRONLY | O_CREAT, 0600));
    assert_is(seen_of_workers(), 100);
    for (int i = 0; i < 4; i++)
        assert_is(remove(paths[i]), 0);
    victim_end(v);
}

static void files_are_private_and_others_are_not_believed(void **state) {
    (void)state;
    const mode_t former = umask(0);
    victim *v = victim_start();
    umask(former);
    struct stat facts;
    assert_is(fstat(v->file, &facts), 0);
    assert_is(facts.st_mode & 0777, 0600);
    assert_is(fchmod(v->file, 0602), 0);
    assert_is(seen_of_workers(), 0);
    assert_is(fchmod(v->file, 0600), 0);
    assert_is(seen_of_workers(), 100);
    if (fchown(v->file, geteuid() + 1, (gid_t)-1) == 0) /* only root may */
        assert_is(seen_of_workers(), 0);
    victim_end(v);
}

static void a_new_process_clears_away_dead_files(void **state) {
    (void)state;
    const worker dead = worker_start(), next = worker_start();
    worker_do(&dead, set_id, 1);
    worker_kill(&dead);
    assert_is(board_files_of(dead.pid, NULL), 1);
    worker_do(&next, set_id, 2);
    assert_is(board_files_of(dead.pid, NULL), 0);
    worker_finish(&next);
}

static void open_cards(int64_t count) {
    for (int64_t i = 0; i < count; i++)
        require_ok(tally_declare_external(open_card("card-A"), "window", 1));
}

static void the_file_grows_with_the_devices(void **state) {
    (void)state;
    const worker many = worker_start();
    worker_do(&many, open_cards, 60);
    assert_is(worker_totals(many.pid).footprint_bytes, 60);
    assert_is(workers_sum().process_count, 1);
    worker_finish(&many);
}

static const struct {
    const char *folder, *cause;
} obstacles[] = {{"off", "is off"},
                 {"/dev/null/board", "Not a directory"},
                 {"relative", "absolute path"},
                 {NULL, "File too large"}};

static void work_without_the_board(int64_t obstacle) {
    struct rlimit former;
    require(getrlimit(RLIMIT_FSIZE, &former) == 0);
    const char *folder = obstacles[obstacle].folder;
    require(folder != NULL ? setenv("TALLYHEAP_BOARD", folder, 1) == 0
                           : setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, former.rlim_max}) == 0);
    allocate_block(32 * MIB);
    set_id(1);
    require(totals_of(card).committed_bytes == 32 * MIB);
    int count = 0;
    require(tally_visit_processes(TALLY_RELATION_SELF, check_process, &count) == TALLY_OK &&
            count == 1);

    tally_totals totals = TALLY_INIT(tally_totals);
    require(tally_sum_worker_totals("card-A", &totals) == TALLY_ERROR_UNSUPPORTED);
    require(strstr(tally_last_error(), obstacles[obstacle].cause) != NULL);
    /* A budget that is blind to other processes would be too large. */
    tally_budget budget = TALLY_INIT(tally_budget);
    require(tally_get_budget(card, GIB, 0, &budget) == TALLY_ERROR_UNSUPPORTED);
    tally_device sim = 0;
    require_ok(tally_sim_open("capacity:1GiB", &sim));
    budget = budget_of(sim, TALLY_UNSET, 0);
    require(budget.available_bytes == GIB && budget.worker_bytes == TALLY_UNSET);
    require(setrlimit(RLIMIT_FSIZE, &former) == 0);
}

static void allocation_works_without_the_board(void **state) {
    (void)state;
    skip_under_emulation(
        "qemu writes a file to imitate /proc, and the limit on file size stops it");
    for (size_t i = 0; i < COUNT_OF(obstacles); i++) {
        const worker alone = worker_start();
        worker_do(&alone, work_without_the_board, (int64_t)i);
        assert_is(board_files_of(alone.pid, NULL), 0);
        worker_finish(&alone);
    }
}

static void limit_file_size(int64_t is_limited) {
    struct rlimit limit;
    require(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    limit.rlim_cur = is_limited ? 0 : limit.rlim_max;
    require(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

static void expect_no_workers_and_no_budget(int64_t unused) {
    (void)unused;
    tally_totals totals = TALLY_INIT(tally_totals);
    tally_budget budget = TALLY_INIT(tally_budget);
    require(tally_sum_worker_totals("card-A", &totals) == TALLY_ERROR_NO_WORKERS);
    require(tally_get_budget(card, GIB, 0, &budget) == TALLY_ERROR_UNSUPPORTED);
}

static void a_worker_that_finds_no_room_is_missed_aloud_until_it_has_some(void **state) {
    (void)state;
    skip_under_emulation("qemu cannot imitate /proc under a limit on file size");
    const worker late = worker_start(), sibling = worker_start();
    worker_do(&sibling, declare_window, 1);
    worker_do(&late, limit_file_size, true);
    worker_do(&late, declare_window, 100);
    tally_totals totals = TALLY_INIT(tally_totals);
    assert_status(TALLY_ERROR_UNSUPPORTED, tally_sum_worker_totals("card-A", &totals));
    char culprit[64];
    snprintf(culprit, sizeof culprit, "process %d found no room", late.pid);
    assert_contains(tally_last_error(), culprit);
    worker_do(&sibling, expect_no_workers_and_no_budget, 0);

    worker_do(&late, limit_file_size, false);
    for (int i = 0; i < 1000 && board_files_of(late.pid, NULL) == 0; i++) {
        usleep(10000);
        worker_do(&late, declare_window, 100);
    }
    assert_is(workers_sum().footprint_bytes, 101);
    worker_finish(&late);

    const worker killed = worker_start();
    worker_do(&killed, limit_file_size, true);
    worker_do(&killed, declare_window, 100);
    worker_kill(&killed);
    assert_is(workers_sum().footprint_bytes, 1);
    worker_finish(&sibling);
}

static void a_deleted_file_comes_back_with_the_next_change(void **state) {
    (void)state;
    victim *v = victim_start();
    assert_is(unlink(v->path), 0);
    worker_do(&v->process, commit_arena, PAGE);
    assert_is(seen_of_workers(), PAGE + 100);
    victim_end(v);
}

static void live_bytes_are_unknown_until_they_reach_a_new_file(void **state) {
    (void)state;
    victim *v = victim_start();
    worker_do(&v->process, allocate_block, 32 * MIB);
    const int64_t size = workers_sum().live_bytes;
    assert_at_least(size, 32 * MIB);
    assert_is(unlink(v->path), 0);
    worker_do(&v->process, declare_window, 1);
    assert_is(workers_sum().live_bytes, TALLY_UNSET);
    worker_do(&v->process, allocate_block, 32 * MIB);
    assert_is(workers_sum().live_bytes, 2 * size);
    victim_end(v);
}

static void fill_pools(int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        tally_allocator *pool = NULL;
        void *block = NULL;
        require_ok(tally_pool_create(card, "annotate:none", &pool));
        require_ok(tally_alloc(pool, 512, 0, NULL, &block));
    }
}

static void more_pools_than_cells_give_no_short_sum(void **state) {
    (void)state;
    const worker many = worker_start();
    worker_do(&many, fill_pools, TH_LIVE_CELLS - 1);
    assert_is(workers_sum().live_bytes, (TH_LIVE_CELLS - 1) * 512);
    worker_do(&many, fill_pools, 2);
    assert_is(workers_sum().live_bytes, TALLY_UNSET);
    worker_kill(&many);
}

static void expect_no_launch(void *count, const tally_process *process) {
    ++*(int *)count;
    require(process->rank == TALLY_UNSET && process->command[0] == '\0');
}

static void releases_with_and_without_live_bytes_share_a_board(void **state) {
    (void)state;
    victim *v = victim_start();
    /* A reader that knows only devices finds a whole record in the slot, and refuses it. */
    th_slot live;
    assert_is(read(v->file, &live, sizeof live), sizeof live);
    assert_false(th_device_record_check(&th_slot_newest(&live)->device));

    /* Such a writer has a shorter record of itself, and its devices follow each other. */
    const th_process_record record = th_slot_newest(&v->slots[0])->process;
    th_slot_write(&v->slots[0], &record, offsetof(th_process_record, rank_plus_one));
    victim_write(v, v->slots);
    assert_is(pwrite(v->file, &v->slots[1], sizeof live, sizeof v->slots), sizeof live);
    assert_is(workers_sum().footprint_bytes, 200);
    assert_is(workers_sum().live_bytes, TALLY_UNSET);
    int count = 0;
    assert_ok(tally_visit_processes(TALLY_RELATION_WORKERS, expect_no_launch, &count));
    assert_is(count, 1);
    victim_end(v);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_half_written_update_shows_the_one_before),
        cmocka_unit_test(a_worker_of_an_earlier_process_with_this_pid_is_not_ours),
        cmocka_unit_test(a_dead_file_is_not_revived_by_a_live_process_with_its_pid),
        cmocka_unit_test(no_contents_can_harm_a_reader),
        cmocka_unit_test(other_things_in_the_folder_are_left_alone),
        cmocka_unit_test(files_are_private_and_others_are_not_believed),
        cmocka_unit_test(a_new_process_clears_away_dead_files),
        cmocka_unit_test(the_file_grows_with_the_devices),
        cmocka_unit_test(allocation_works_without_the_board),
        cmocka_unit_test(a_worker_that_finds_no_room_is_missed_aloud_until_it_has_some),
        cmocka_unit_test(a_deleted_file_comes_back_with_the_next_change),
        cmocka_unit_test(live_bytes_are_unknown_until_they_reach_a_new_file),
        cmocka_unit_test(more_pools_than_cells_give_no_short_sum),
        cmocka_unit_test(releases_with_and_without_live_bytes_share_a_board),
    };
    return cmocka_run_group_tests(tests, open_private_board, close_private_board);
}
