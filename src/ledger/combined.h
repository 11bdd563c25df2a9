/* The books of a pool together with the allocators that are observed beside it.
 *
 * The pool's own books steer its policy, so they never count another allocator's memory. These are
 * the ones that its callers read from the first observer on. The pool's lock guards them. */
#ifndef TH_LEDGER_COMBINED_H
#define TH_LEDGER_COMBINED_H

#include "ledger/torch.h"

typedef struct th_combined {
    th_books books;
    th_torch_counters torch;
    bool has_grown;         /* since the last allocation, which is then no cache hit */
    bool has_vague_classes; /* some memory was committed for no known size class */
} th_combined;

typedef struct th_amount {
    uint64_t requested, size;
    th_size_class size_class;
} th_amount;

/* Starts the combined books as a copy of `books`, and takes over their open scopes. */
void th_combined_open(th_combined *combined, th_books *books, const th_torch_counters *torch);

/* `size_class` is TH_CLASS_COUNT if it is unknown. */
void th_combined_commit(th_combined *combined, th_size_class size_class, int64_t change);
void th_combined_alloc(th_combined *combined, const th_amount *block);
void th_combined_free(th_combined *combined, const th_amount *block, bool is_pending);
void th_combined_reuse(th_combined *combined, const th_amount *block);

/* Figures that no event reports are TALLY_UNSET. */
void th_combined_read(const th_combined *combined, tally_stats *stats);
tally_torch_stats th_combined_read_torch(const th_combined *combined);
void th_combined_reset_peaks(th_combined *combined);
void th_combined_reset_cumulative(th_combined *combined);

#endif
