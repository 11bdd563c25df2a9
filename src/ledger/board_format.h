/* What a process's file on the board holds: one slot about itself, then one for each device.
 *
 * A slot keeps two copies of its record, each with a checksum, and the writer replaces the older.
 * Wherever the writer is stopped, the other copy is whole, so a reader never waits for it. */
#ifndef TH_LEDGER_BOARD_FORMAT_H
#define TH_LEDGER_BOARD_FORMAT_H

#include "ledger/board_lineage.h"

#include <tallyheap/totals.h>

/* Starts each file's name. Any change to the records below needs a new number. */
#define TH_BOARD_PREFIX "tallyheap-1-"

enum { TH_MAX_SLOTS = 1024, TH_TERM_KIND_COUNT = TALLY_TERM_EXTERNAL + 1 };

typedef struct th_process_record {
    int64_t worker_id;
    char name[TH_PROCESS_NAME_SIZE];
    th_lineage lineage;
} th_process_record;

typedef struct th_device_record {
    uint64_t is_open;
    char device[sizeof((tally_totals *)0)->device];
    char identity[sizeof((tally_totals *)0)->identity];
    int64_t peak_committed, peak_footprint;
    uint64_t term_count;
    tally_term terms[TALLY_MAX_TERMS];
} th_device_record;

typedef union th_record {
    th_process_record process;
    th_device_record device;
} th_record;

typedef struct th_copy {
    uint64_t checksum, sequence, size;
    th_record record;
} th_copy;

/* Zero is a slot that was never written. */
typedef struct th_slot {
    th_copy copies[2];
} th_slot;

/* `size` is a multiple of 8, and may leave out the record's unused end. */
void th_slot_write(th_slot *slot, const void *record, size_t size);
/* The newest whole record in a private copy of a slot, or NULL. Its contents are still unchecked.
 */
th_record *th_slot_newest(th_slot *slot);

/* False if no writer could have made this record. Otherwise it is now safe to use. */
bool th_device_record_check(th_device_record *record);

typedef struct th_sums {
    int64_t committed, external;
} th_sums;

th_sums th_device_record_sums(const th_device_record *record);
void th_device_record_read(const th_device_record *record, tally_totals *totals);

#endif
