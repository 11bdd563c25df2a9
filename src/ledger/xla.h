/* The books as XLA and PJRT see them. */
#ifndef TH_LEDGER_XLA_H
#define TH_LEDGER_XLA_H

#include "ledger/books.h"

#include <tallyheap/views.h>

/* Zero is a view that has never been cleared. */
typedef struct th_xla_counters {
    uint64_t largest_block;
    int64_t cleared_allocs;
    bool is_watching; /* it was cleared after the last reset of the peaks */
    th_watch watch;
} th_xla_counters;

/* Fills in what any allocator's statistics tell, and leaves the rest unset. */
tally_xla_stats th_xla_from_stats(const tally_stats *stats);
/* Leaves the limit and the largest free block unset. */
tally_xla_stats th_xla_read(const th_xla_counters *counters, const th_books *books);
/* Lowers bytes_limit. A bound above INT64_MAX is none. */
void th_xla_bound(tally_xla_stats *stats, uint64_t bound);
void th_xla_clear(th_xla_counters *counters, th_books *books);
/* These two follow the resets of the books. */
void th_xla_reset_peak(th_xla_counters *counters, th_books *books);
void th_xla_reset_count(th_xla_counters *counters);

tally_status th_pjrt_write(const tally_xla_stats *stats, void *args);

#endif
