/* The books as PyTorch sees them, and what it counts besides. */
#ifndef TH_LEDGER_TORCH_H
#define TH_LEDGER_TORCH_H

#include "ledger/books.h"

#include <tallyheap/views.h>

/* PyTorch's "active" is live plus pending. While nothing is pending the books know its peak, so
 * `active_peak` need only follow allocations made while something is. */
typedef struct th_active {
    int64_t pending, pending_at_reset, active_peak;
} th_active;

/* TH_BLOCKS, TH_REQUESTED and TH_ALLOCATED; each size class, and then all blocks. */
enum { TH_ACTIVE_QUANTITIES = TH_ALLOCATED + 1, TH_ACTIVE_ALL = TH_CLASS_COUNT };

/* All zero beside empty books. */
typedef struct th_torch_counters {
    th_books segments;       /* as TH_BLOCKS */
    th_books inactive_split; /* free blocks in partly used segments, as TH_BLOCKS and TH_CACHED */
    th_active active[TH_CLASS_COUNT + 1][TH_ACTIVE_QUANTITIES];
} th_torch_counters;

static inline bool th_torch_has_pending(const th_torch_counters *counters) {
    return counters->active[TH_ACTIVE_ALL][TH_BLOCKS].pending != 0;
}

/* A block starts to be pending if `sign` is 1, and ceases if it is -1. */
void th_torch_count_pending(th_torch_counters *counters, th_size_class size_class, int64_t sign,
                            uint64_t requested, uint64_t size);
void th_torch_raise_peaks(th_torch_counters *counters, const th_books *books);
/* These two follow the resets of the books. */
void th_torch_reset_peaks(th_torch_counters *counters, const th_books *books);
void th_torch_reset_cumulative(th_torch_counters *counters);

/* These two fill in what any allocator's statistics tell, and leave the rest unset. */
tally_torch_stats th_torch_from_stats(const tally_stats *stats);
tally_torch_fl_stats th_torch_fl_from_stats(const tally_stats *stats);

/* Completes a view from th_torch_from_stats with the figures that count pending blocks too. */
void th_torch_add_pending(tally_torch_stats *view, const th_torch_counters *counters);
tally_torch_stats th_torch_read(const th_torch_counters *counters, const th_books *books);

#endif
