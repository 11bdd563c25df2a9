/* Figures beyond the books, and the moments at which a pool lets them be updated. */
#ifndef TH_POOL_NOTES_H
#define TH_POOL_NOTES_H

#include "ledger/tags.h"
#include "ledger/torch.h"
#include "ledger/xla.h"
#include "place/block.h"
#include "pool/pool.h"

#include <pthread.h>

/* Zero goes with a new pool. */
typedef struct th_notes {
    th_xla_notes xla;
    th_torch_notes torch;
    th_tags tags;
    th_list taggers; /* the threads that have a tag set */
    pthread_key_t tagger_key;
    bool has_tagger_key;
} th_notes;

/* This alone runs on the warm path. */
TH_INLINE void th_note_warm_alloc(th_notes *notes, uint64_t size) {
    if (TH_UNLIKELY(size > notes->xla.largest_block)) {
        notes->xla.largest_block = size;
    }
}

/* The warm path skips these three, unless the pool has TH_EXTRA_NOTES or the block TH_DUTY_NOTES.
 */
/* After the books have counted the block. */
void th_note_handed_out(th_pool *pool, th_block *block);
/* Before the books count the free. */
void th_note_freed(th_pool *pool, const th_block *block, bool becomes_pending);
/* Before the block merges with its neighbours. Its state is still live, or pending. */
void th_note_reusable(th_pool *pool, const th_block *block);

void th_note_segment(th_pool *pool, th_size_class size_class, bool is_added);

/* Sets TH_EXTRA_NOTES and TH_EXTRA_PIECES only while something needs them. */
void th_notes_review(th_pool *pool);
/* Recounts the notes from the heap. */
tally_status th_notes_verify(const th_pool *pool);
/* When the pool is destroyed. */
void th_notes_close(th_pool *pool);

/* Gives a new block the tag of the calling thread. */
void th_tagging_apply(th_pool *pool, th_block *block);
/* Takes a block out of its tag, if it has one. */
void th_tagging_remove(th_pool *pool, const th_block *block);
void th_tagging_close(th_pool *pool);

#endif
