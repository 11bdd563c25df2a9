/* What a process's file on the board holds: one slot about itself, then two for each device,
 * the second for its live bytes.
 *
 * A slot keeps two copies of its record, each with a checksum, and the writer replaces the older.
 * Wherever the writer is stopped, the other copy is whole, so a reader never waits for it. */
#ifndef TH_LEDGER_BOARD_FORMAT_H
#define TH_LEDGER_BOARD_FORMAT_H

#include "ledger/board_lineage.h"

#include <tallyheap/totals.h>

/* Starts each file's name. Libraries of different releases share a board, so a record may only
 * grow at its end, where zero means "not known", and a slot keeps its size. */
#define TH_BOARD_PREFIX "tallyheap-1-"

enum { TH_MAX_SLOTS = 1024, TH_TERM_KIND_COUNT = TALLY_TERM_EXTERNAL + 1 };
enum { TH_COMMAND_SIZE = 616, TH_LIVE_CELLS = 32 };

typedef struct th_process_record {
    int64_t worker_id;
    char name[TH_PROCESS_NAME_SIZE];
    th_lineage lineage;
    uint64_t rank_plus_one;
    char command[TH_COMMAND_SIZE];
} th_process_record;

typedef struct th_device_record {
    uint64_t is_open;
    char device[sizeof((tally_totals *)0)->device];
    char identity[sizeof((tally_totals *)0)->identity];
    int64_t peak_committed, peak_footprint;
    uint64_t term_count;
    tally_term terms[TALLY_MAX_TERMS];
} th_device_record;

/* Each allocator counts in a cell of its own, and no two cells share a cache line. */
typedef struct th_live_table {
    uint64_t is_whole; /* no live block is missing from the cells */
    struct {
        char gap[56];
        uint64_t bytes;
    } cells[TH_LIVE_CELLS];
} th_live_table;

typedef union th_board_record {
    th_process_record process;
    th_device_record device;
    th_live_table live;
} th_board_record;

typedef struct th_copy {
    uint64_t checksum, sequence, size;
    th_board_record record;
} th_copy;

/* Zero is a slot that was never written. */
typedef struct th_slot {
    th_copy copies[2];
} th_slot;

_Static_assert(sizeof(th_slot) == 4432, "other releases find the slots by this size");

/* `size` is a multiple of 8, and may leave out the record's unused end. */
void th_slot_write(th_slot *slot, const void *record, size_t size);
/* The newest whole record in a private copy of a slot, or NULL. Its fields are unchecked. */
th_board_record *th_slot_newest(th_slot *slot);

/* False if no writer could have made this record. Otherwise it is now safe to use. */
bool th_device_record_check(th_device_record *record);

/* A slot of live bytes is written once, with a record that readers of devices refuse. Its other
 * copy then holds the table, which changes too often for a checksum. */
void th_slot_mark_live(th_slot *slot);
bool th_board_record_marks_live(const th_board_record *record);

static inline th_live_table *th_slot_live(th_slot *slot) {
    return &slot->copies[0].record.live;
}

/* The sum of the cells, or TALLY_UNSET. */
int64_t th_live_table_read(const th_live_table *table);

typedef struct th_sums {
    int64_t committed, external;
} th_sums;

th_sums th_device_record_sums(const th_device_record *record);
void th_device_record_read(const th_device_record *record, tally_totals *totals);

#endif
