#include "ledger/scopes.h"
#include "pool/events.h"
#include "pool/state.h"

#include <inttypes.h>

void th_notes_review(th_pool *pool) {
    const th_notes *notes = &pool->notes;
    const bool is_needed = notes->taggers.first != NULL || th_torch_has_pending(&notes->torch) ||
                           notes->torch.segments.all.current != 0;
    pool->extras &= (uint8_t)~TH_EXTRA_NOTES;
    pool->extras |= is_needed ? TH_EXTRA_NOTES : 0;
}

/* Books what freeing the block does to the free pieces of its segment (`sign` 1), or what cutting
 * it out did (-1). A segment that is all free is not a piece. */
TH_INLINE void note_pieces(th_torch_notes *notes, const th_block *block, int64_t sign) {
    const bool joins_before = block->before->state == TH_BLOCK_FREE;
    const bool joins_after = block->after->state == TH_BLOCK_FREE;
    const uint64_t beside =
        (joins_before ? block->before->size : 0) + (joins_after ? block->after->size : 0);
    const bool is_piece = beside + block->size != block->region->span.size;
    const th_size_class size_class = block->region->arena->size_class;
    th_quantity_change(&notes->split_blocks, size_class,
                       sign * (is_piece - joins_before - joins_after));
    th_quantity_change(&notes->split_bytes, size_class,
                       sign * (is_piece ? (int64_t)block->size : -(int64_t)beside));
}

static void note_pending(th_pool *pool, const th_block *block, int64_t sign) {
    th_torch_count_pending(&pool->notes.torch, th_class_of(block->size), sign,
                           block->used.requested, block->size);
    th_notes_review(pool);
}

void th_note_handed_out(th_pool *pool, th_block *block) {
    th_notes *notes = &pool->notes;
    if (block->region->is_segment) {
        note_pieces(&notes->torch, block, -1);
    }
    if (th_torch_has_pending(&notes->torch)) {
        th_torch_raise_peaks(&notes->torch, &pool->books);
    }
    if (notes->taggers.first != NULL) {
        th_tagging_apply(pool, block);
    }
    TH_EMIT(block, pool, TALLY_EVENT_ALLOC, 0, block);
}

void th_note_freed(th_pool *pool, const th_block *block, bool becomes_pending) {
    TH_EMIT(block, pool, TALLY_EVENT_FREE, becomes_pending ? TALLY_EVENT_IS_PENDING : 0, block);
    if ((block->duties & TH_DUTY_NOTES) != 0) {
        th_tagging_remove(pool, block);
    }
    if (becomes_pending) {
        note_pending(pool, block, 1);
    }
}

void th_note_reusable(th_pool *pool, const th_block *block) {
    if (block->region->is_segment) {
        note_pieces(&pool->notes.torch, block, 1);
    }
    if (block->state == TH_BLOCK_PENDING) {
        note_pending(pool, block, -1);
        TH_EMIT(block, pool, TALLY_EVENT_REUSABLE, 0, block);
    }
}

void th_note_segment(th_pool *pool, th_size_class size_class, bool is_added) {
    th_quantity_change(&pool->notes.torch.segments, size_class, is_added ? 1 : -1);
    th_notes_review(pool);
}

void th_notes_close(th_pool *pool) {
    th_scopes_detach(&pool->books);
    th_tagging_close(pool);
}

typedef struct recount {
    int64_t segments, pieces, piece_bytes, pending_blocks, pending_requested;
    int64_t untagged_blocks, untagged_bytes;
} recount;

static void recount_block(const th_block *block, recount *count) {
    if (block->state == TH_BLOCK_PENDING) {
        count->pending_blocks++;
        count->pending_requested += (int64_t)block->used.requested;
    } else if (block->state == TH_BLOCK_LIVE && (block->duties & TH_DUTY_NOTES) == 0) {
        count->untagged_blocks++;
        count->untagged_bytes += (int64_t)block->size;
    } else if (block->state == TH_BLOCK_FREE && block->region->is_segment &&
               !th_block_fills_region(block)) {
        count->pieces++;
        count->piece_bytes += (int64_t)block->size;
    }
}

static tally_status expect_noted(const char *name, int64_t noted, int64_t found) {
    return noted == found ? TALLY_OK
                          : th_fail(TALLY_ERROR_CORRUPT,
                                    "corrupt notes: %s: %" PRId64 " noted, %" PRId64 " found", name,
                                    noted, found);
}

tally_status th_notes_verify(const th_pool *pool) {
    recount count = {0};
    TH_LIST_EACH(th_region, region, &pool->regions) {
        count.segments += region->is_segment;
        for (th_block *block = region->edge.after; block != &region->edge; block = block->after) {
            recount_block(block, &count);
        }
    }
    const th_torch_notes *torch = &pool->notes.torch;
    const th_active *active = torch->active[TH_ACTIVE_ALL];
    const tally_tag_stats untagged = th_tags_read(&pool->notes.tags, &pool->books, 0);
    TH_TRY(expect_noted("segments", torch->segments.all.current, count.segments));
    TH_TRY(expect_noted("split blocks", torch->split_blocks.all.current, count.pieces));
    TH_TRY(expect_noted("split bytes", torch->split_bytes.all.current, count.piece_bytes));
    TH_TRY(expect_noted("pending blocks", active[TH_BLOCKS].pending, count.pending_blocks));
    TH_TRY(expect_noted("pending requests", active[TH_REQUESTED].pending, count.pending_requested));
    TH_TRY(expect_noted("untagged blocks", untagged.blocks, count.untagged_blocks));
    return expect_noted("untagged bytes", untagged.allocated_bytes, count.untagged_bytes);
}
