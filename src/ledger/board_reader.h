/* Reading the board. Files are copied, never mapped, and nothing in them is trusted. */
#ifndef TH_LEDGER_BOARD_READER_H
#define TH_LEDGER_BOARD_READER_H

#include "base/status.h"
#include "ledger/board_format.h"

typedef struct th_board_entry {
    const th_process_record *process;
    uint64_t relation;
    uint64_t depth;              /* of a worker: 1 for a child */
    const tally_totals *devices; /* a closed one has a process_count of 0 */
    size_t device_count;
} th_board_entry;

typedef tally_status (*th_entry_visitor)(void *context, const th_board_entry *entry);
/* This process comes first, and from its own accounts, so TALLY_RELATION_SELF alone needs no board.
 * If a process could not publish, this visits all the others and then fails. */
tally_status th_board_visit(uint64_t relations, th_entry_visitor visit, void *context);

#endif
