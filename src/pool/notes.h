/* Figures beyond the books, and the moments at which a pool lets them be updated. */
#ifndef TH_POOL_NOTES_H
#define TH_POOL_NOTES_H

#include "ledger/books.h"
#include "place/block.h"
#include "pool/pool.h"

typedef struct th_notes {
    uint64_t largest_block;
} th_notes;

/* These two follow every change of the live blocks, on the warm path too. */
TH_INLINE void th_note_warm_alloc(th_notes *notes, const th_books *books, uint64_t size) {
    (void)books;
    if (TH_UNLIKELY(size > notes->largest_block)) {
        notes->largest_block = size;
    }
}

TH_INLINE void th_note_warm_free(th_notes *notes, const th_books *books) {
    (void)notes, (void)books;
}

/* When the pool is created, when its options change, and when it is destroyed. */
void th_notes_open(th_pool *pool);
void th_notes_configure(th_pool *pool);
void th_notes_close(th_pool *pool);

/* The warm path skips these three, unless the pool has TH_EXTRA_NOTES or the block TH_DUTY_NOTES.
 */
/* After the books have counted the block. */
void th_note_handed_out(th_pool *pool, th_block *block);
/* Before the books count the free. */
void th_note_freed(th_pool *pool, const th_block *block, bool becomes_pending);
/* Before the block merges with its neighbours. Its state is still live, or pending. */
void th_note_reusable(th_pool *pool, const th_block *block);

void th_note_segment(th_pool *pool, th_size_class size_class, bool is_added);

#endif
