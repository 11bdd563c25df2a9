#include "ledger/board.h"

#include "base/fork.h"
#include "base/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { BUILT_IN_TERMS = TALLY_TERM_WORKSPACES + 1 };

static struct {
    th_lock lock;
    th_fork_guard fork_guard;
    th_process_record process;
    th_list accounts;
    size_t account_count;
    th_board_file file, notice;
    bool has_failed;
    time_t failed_at; /* commits try again only once a second */
    time_t checked_at;
    bool has_left;
} board;

static void clear_terms(th_device_record *record) {
    record->peak_committed = record->peak_footprint = 0;
    record->term_count = BUILT_IN_TERMS;
    record->terms[TALLY_TERM_POOLS] = (tally_term){TALLY_TERM_POOLS, 0, "pools"};
    record->terms[TALLY_TERM_WORKSPACES] = (tally_term){TALLY_TERM_WORKSPACES, 0, "workspaces"};
}

/* The child gets a file only once it has something to say: most children just exec. */
static void after_fork_in_child(th_fork_guard *guard) {
    (void)guard;
    th_lineage_descend(&board.process.lineage);
    board.process.worker_id = getpid();
    board.file.slots = board.notice.slots = NULL;
    board.file.name[0] = '\0';
    board.has_failed = false;
    TH_LIST_EACH(th_account, account, &board.accounts) {
        clear_terms(&account->record);
        TH_LIST_EACH(th_live, live, &account->live_counts)
            th_live_restart(live);
    }
}

static void start(void) {
    th_lineage_trace(&board.process.lineage);
    board.process.worker_id = getpid();
    th_fork_guard_add(&board.fork_guard, &board.lock, TH_RANK_LEDGER, after_fork_in_child);
}

static void lock_board(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, start);
    th_lock_acquire(&board.lock);
}

static tally_status unlock_board(tally_status status) {
    th_lock_release(&board.lock);
    return status;
}

/* A former file stays mapped for as long as an allocator counts in it. */
static void unmap_if_unused(th_slot *file) {
    if (file == NULL || file == board.file.slots)
        return;
    TH_LIST_EACH(th_account, account, &board.accounts)
        if (th_live_is_any_in(&account->live_counts, file))
            return;
    th_board_unmap(file);
}

/* Removes this process's files at exit. If another thread has the lock, the next reader does so
 * instead. */
__attribute__((destructor)) static void leave(void) {
    if (th_lock_try(&board.lock)) {
        if (board.process.lineage.keys[0].pid == getpid()) {
            unmap_if_unused(th_board_file_unlink(&board.file));
            unmap_if_unused(th_board_file_unlink(&board.notice));
            board.has_left = true;
        }
        th_lock_release(&board.lock);
    }
}

static void write_account(const th_account *account) {
    th_slot_write(&board.file.slots[account->slot], &account->record,
                  offsetof(th_device_record, terms) +
                      account->record.term_count * sizeof(tally_term));
}

/* NULL while the account is in no file. */
static th_live_table *live_table(const th_account *account) {
    return board.file.slots != NULL && account->slot != 0
               ? th_slot_live(&board.file.slots[account->slot + 1])
               : NULL;
}

static void vouch_for_live(const th_account *account) {
    th_live_table *table = live_table(account);
    if (table != NULL) {
        atomic_thread_fence(memory_order_release);
        table->is_whole = th_live_are_all_in(&account->live_counts, board.file.slots);
    }
}

static tally_status write_everything(void) {
    const size_t slot_count = 1 + 2 * board.account_count;
    /* A file that cannot grow would understate the totals, so a new one replaces it. */
    if (th_board_file_is_lost(&board.file) ||
        (board.file.slots != NULL && board.file.slot_count < slot_count &&
         th_board_file_grow(&board.file, slot_count) != TALLY_OK))
        unmap_if_unused(th_board_file_unlink(&board.file));
    if (board.file.slots == NULL) {
        (void)th_board_files_visit(NULL, NULL);
        TH_TRY(th_board_file_create(&board.file, slot_count));
    }
    TH_LIST_EACH(th_account, account, &board.accounts) {
        th_slot_mark_live(&board.file.slots[account->slot + 1]);
        vouch_for_live(account);
        write_account(account);
    }
    /* Last, since readers skip a file without it. */
    th_slot_write(&board.file.slots[0], &board.process, sizeof board.process);
    return TALLY_OK;
}

static void keep_notice(bool is_needed) {
    if (!is_needed || th_board_file_is_lost(&board.notice))
        unmap_if_unused(th_board_file_unlink(&board.notice));
    if (is_needed && board.notice.slots == NULL)
        (void)th_board_file_create(&board.notice, 0);
}

static tally_status publish_everything(void) {
    int cancel_state = 0;
    (void)pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    th_own_process_name(board.process.name);
    th_own_command_line(board.process.command, sizeof board.process.command);
    board.process.rank_plus_one = th_own_rank_plus_one();
    const tally_status status = board.has_left ? TALLY_OK : write_everything();
    board.has_failed = status != TALLY_OK;
    board.failed_at = time(NULL);
    keep_notice(board.has_failed);
    (void)pthread_setcancelstate(cancel_state, NULL);
    return status;
}

/* Keeps errno and the thread's message, for calls that succeed with or without the board. */
static TH_COLD void publish_everything_quietly(void) {
    const int error = errno;
    const th_error_text message = th_save_message();
    (void)publish_everything();
    th_restore_message(&message);
    errno = error;
}

static void publish(th_account *account, bool checks_file) {
    th_device_record *record = &account->record;
    const th_sums sums = th_device_record_sums(record);
    if (sums.committed > record->peak_committed)
        record->peak_committed = sums.committed;
    if (sums.committed + sums.external > record->peak_footprint)
        record->peak_footprint = sums.committed + sums.external;
    if (board.file.slots != NULL && !(checks_file && th_board_file_is_lost(&board.file)))
        write_account(account);
    else if (!board.has_failed || time(NULL) != board.failed_at)
        publish_everything_quietly();
}

static void publish_change(th_account *account) {
    publish(account, true);
}

void th_account_open(th_account *account, const char *device, const char *identity) {
    lock_board();
    if (account->slot == 0) {
        account->slot = 1 + 2 * board.account_count++;
        th_list_append(&board.accounts, &account->link);
    }
    th_device_record *record = &account->record;
    *record = (th_device_record){.is_open = true};
    clear_terms(record);
    (void)snprintf(record->device, sizeof record->device, "%s", device);
    if (identity[0] != '\0') {
        (void)snprintf(record->identity, sizeof record->identity, "%s", identity);
    } else {
        (void)snprintf(record->identity, sizeof record->identity, "unnamed-%016" PRIx64,
                       th_unique_number());
    }
    publish_everything_quietly();
    th_lock_release(&board.lock);
}

void th_account_close(th_account *account) {
    lock_board();
    account->record.is_open = false;
    clear_terms(&account->record);
    publish_change(account);
    th_lock_release(&board.lock);
}

static void publish_live(th_account *account, th_live *live) {
    th_slot *former = live->file;
    th_live_table *table = live_table(account);
    live->is_counted = true;
    if (table != NULL && former != board.file.slots) {
        th_live_move(live, &account->live_counts, board.file.slots, table);
        unmap_if_unused(former);
        vouch_for_live(account);
    }
}

void th_account_move(th_account *account, th_live *live, int64_t pools_change,
                     int64_t workspaces_change) {
    lock_board();
    account->record.terms[TALLY_TERM_POOLS].bytes += pools_change;
    account->record.terms[TALLY_TERM_WORKSPACES].bytes += workspaces_change;
    publish_change(account);
    publish_live(account, live);
    th_lock_release(&board.lock);
}

/* The position of a term, or term_count if there is none. */
static size_t index_of(const th_device_record *record, const char *name) {
    size_t index = 0;
    while (index < record->term_count && strcmp(record->terms[index].name, name) != 0)
        index++;
    return index;
}

static tally_status admit(const th_device_record *record, int64_t kind, const char *name) {
    const size_t index = index_of(record, name);
    if (index == TALLY_MAX_TERMS) {
        return th_fail(TALLY_ERROR_IN_USE,
                       "cannot add the term '%s': %s already has %d arenas and external terms",
                       name, record->device, TALLY_MAX_TERMS - BUILT_IN_TERMS);
    }
    if (index < record->term_count &&
        (kind != TALLY_TERM_EXTERNAL || record->terms[index].kind != kind)) {
        return th_fail(TALLY_ERROR_IN_USE, "%s already has a term named '%s'", record->device,
                       name);
    }
    return TALLY_OK;
}

tally_status th_account_admits(th_account *account, int64_t kind, const char *name) {
    lock_board();
    return unlock_board(admit(&account->record, kind, name));
}

static tally_status set_term(th_account *account, int64_t kind, const char *name, uint64_t bytes) {
    th_device_record *record = &account->record;
    const size_t index = index_of(record, name);
    tally_term *term = &record->terms[index];
    if (bytes > 0) {
        TH_TRY(admit(record, kind, name));
        *term = (tally_term){.kind = kind, .bytes = (int64_t)bytes};
        (void)snprintf(term->name, sizeof term->name, "%s", name);
        record->term_count += index == record->term_count;
    } else if (index < record->term_count && term->kind == kind) {
        memmove(term, term + 1, (--record->term_count - index) * sizeof *term);
    }
    publish_change(account);
    return TALLY_OK;
}

tally_status th_account_set(th_account *account, int64_t kind, const char *name, uint64_t bytes) {
    lock_board();
    return unlock_board(set_term(account, kind, name, bytes));
}

/* A forked child starts with no named terms, so one may have to be added again. */
static void update_observed(th_account *account, const char *name, uint64_t bytes) {
    th_device_record *record = &account->record;
    const size_t index = index_of(record, name);
    if (index == record->term_count && index < TALLY_MAX_TERMS) {
        tally_term *term = &record->terms[record->term_count++];
        *term = (tally_term){.kind = TALLY_TERM_POOLS};
        (void)snprintf(term->name, sizeof term->name, "%s", name);
    }
    if (index < record->term_count && record->terms[index].kind == TALLY_TERM_POOLS) {
        record->terms[index].bytes = (int64_t)bytes;
        /* Over malloc the term changes with each block, which must cost no system call. */
        const time_t now = time(NULL);
        publish(account, now != board.checked_at);
        board.checked_at = now;
    }
}

tally_status th_account_begin(th_account *account, const char *name) {
    lock_board();
    const tally_status status = admit(&account->record, TALLY_TERM_POOLS, name);
    if (status == TALLY_OK)
        update_observed(account, name, 0);
    return unlock_board(status);
}

void th_account_update(th_account *account, th_live *live, const char *name, uint64_t bytes) {
    lock_board();
    update_observed(account, name, bytes);
    publish_live(account, live);
    th_lock_release(&board.lock);
}

void th_account_end(th_account *account, const char *name) {
    (void)th_account_set(account, TALLY_TERM_POOLS, name, 0);
}

void th_account_add_live(th_account *account, th_live *live) {
    lock_board();
    th_live_restart(live);
    th_list_append(&account->live_counts, &live->link);
    th_lock_release(&board.lock);
}

void th_account_remove_live(th_account *account, th_live *live) {
    lock_board();
    *live->cell = 0;
    th_list_remove(&account->live_counts, &live->link);
    unmap_if_unused(live->file);
    vouch_for_live(account);
    th_lock_release(&board.lock);
}

static void read_account(const th_account *account, tally_totals *totals) {
    th_device_record_read(&account->record, totals);
    totals->live_bytes = th_live_sum(&account->live_counts);
}

void th_account_read(th_account *account, tally_totals *totals) {
    lock_board();
    read_account(account, totals);
    th_lock_release(&board.lock);
}

void th_account_reset_peaks(th_account *account) {
    lock_board();
    account->record.peak_committed = account->record.peak_footprint = 0;
    publish_change(account);
    th_lock_release(&board.lock);
}

static tally_status read_own(th_own_entry *entry) {
    entry->process = board.process;
    memcpy(entry->file_name, board.file.name, sizeof entry->file_name);
    TH_TRY(TH_ARRAY_RESERVE(&entry->devices, board.account_count));
    TH_LIST_EACH(th_account, account, &board.accounts)
        read_account(account, &entry->devices.items[entry->devices.count++]);
    return TALLY_OK;
}

tally_status th_board_read_own(th_own_entry *entry) {
    *entry = (th_own_entry){0};
    lock_board();
    return unlock_board(read_own(entry));
}

tally_status th_board_check(void) {
    lock_board();
    const bool is_absent = board.has_failed || th_board_file_is_lost(&board.file);
    return unlock_board(is_absent ? publish_everything() : TALLY_OK);
}

tally_status tally_set_worker_id(int64_t worker_id) {
    if (worker_id < 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the worker id %" PRId64 " is negative",
                       worker_id);
    }
    lock_board();
    board.process.worker_id = worker_id;
    publish_everything_quietly();
    return unlock_board(TALLY_OK);
}
