/* This process's totals by device, and their publication on the board.
 *
 * An account changes only when memory comes from the driver or goes back, so a cache hit never
 * gets here. The accounts are the truth and the file is a copy: without it they work the same.
 * One lock of the ledger's rank guards them all, and every function here takes it. */
#ifndef TH_LEDGER_BOARD_H
#define TH_LEDGER_BOARD_H

#include "base/array.h"
#include "base/list.h"
#include "ledger/board_files.h"
#include "ledger/board_live.h"

/* One device's terms. It starts as zero and, once opened, is never freed. */
typedef struct th_account {
    th_link link;
    size_t slot;
    th_device_record record;
    th_list live_counts;
} th_account;

/* An empty identity is replaced by one that only forked children share. */
void th_account_open(th_account *account, const char *device, const char *identity);
void th_account_close(th_account *account);

/* Changes the two built-in terms in one step. */
void th_account_move(th_account *account, th_live *live, int64_t pools_change,
                     int64_t workspaces_change);
/* Sets a named term, or with 0 removes it. Fails only as th_account_admits does. */
tally_status th_account_set(th_account *account, int64_t kind, const char *name, uint64_t bytes);
/* Whether th_account_set could add such a term now. */
tally_status th_account_admits(th_account *account, int64_t kind, const char *name);
/* The term of an observed allocator, which counts among the pools and stays even when it is 0. */
tally_status th_account_begin(th_account *account, const char *name);
void th_account_update(th_account *account, th_live *live, const char *name, uint64_t bytes);
void th_account_end(th_account *account, const char *name);
void th_account_read(th_account *account, tally_totals *totals);
void th_account_reset_peaks(th_account *account);

/* An allocator adds its count of live bytes before its first block, and removes it before it is
 * destroyed. th_account_move and th_account_update move the count into the file, so their caller
 * holds the lock under which it counts. */
void th_account_add_live(th_account *account, th_live *live);
void th_account_remove_live(th_account *account, th_live *live);

/* What this process would find in its own file. */
typedef struct th_own_entry {
    th_process_record process;
    char file_name[TH_BOARD_NAME_SIZE];
    TH_ARRAY(tally_totals) devices; /* the caller frees the items */
} th_own_entry;

tally_status th_board_read_own(th_own_entry *entry);
/* Fails if this process tried to publish and still cannot: its workers will fare no better. */
tally_status th_board_check(void);

#endif
