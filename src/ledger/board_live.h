/* The live bytes of a device's allocators, which other processes can read at any moment.
 *
 * They change with every block, so an allocator counts straight into a cell of the board's file,
 * under its own lock. Only the allocator moves its count to another cell. While a count is not in
 * the present file, readers are told that the figure is unknown. */
#ifndef TH_LEDGER_BOARD_LIVE_H
#define TH_LEDGER_BOARD_LIVE_H

#include "base/list.h"
#include "ledger/board_format.h"

/* One allocator's count. A forked child's starts again from zero. */
typedef struct th_live {
    uint64_t *cell; /* in a file, or else `unpublished` */
    uint64_t unpublished;
    /* The board's lock guards the rest. */
    th_link link;
    th_slot *file;   /* the mapping that holds the cell, or NULL */
    bool is_counted; /* the owner has committed memory, and so may have blocks */
    bool is_unknown; /* set after a fork if the owner cannot tell whose a block is */
} th_live;

/* The owner's lock is held for these two. */
TH_INLINE void th_live_rise(th_live *live, uint64_t bytes) {
    *live->cell += bytes;
}

TH_INLINE void th_live_fall(th_live *live, uint64_t bytes) {
    *live->cell -= bytes;
}

/* The rest serve board.c, which holds its lock. `counts` is one device's list, `file` is the
 * present mapping, and `table` is that device's in it. */

/* Moves the count to a free cell, if there is one. */
void th_live_move(th_live *live, const th_list *counts, th_slot *file, th_live_table *table);
bool th_live_are_all_in(const th_list *counts, const th_slot *file);
bool th_live_is_any_in(const th_list *counts, const th_slot *file);
/* The sum of the counts, or TALLY_UNSET if one is unknown. */
int64_t th_live_sum(const th_list *counts);
void th_live_restart(th_live *live);

#endif
