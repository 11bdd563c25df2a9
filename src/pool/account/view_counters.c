#include "pool/account/view_counters.h"

#include "ledger/common_tag.h"
#include "ledger/scopes.h"
#include "pool/account/books.h"
#include "pool/account/emit.h"
#include "pool/account/inactive_split.h"
#include "pool/account/observed.h"
#include "pool/account/tags.h"

#include <inttypes.h>

void th_view_counters_refresh(th_pool *pool) {
    const th_view_counters *counters = &pool->account.view_counters;
    const bool is_needed = counters->taggers.first != NULL || th_common_tag_is_in_use() ||
                           th_torch_has_pending(&counters->torch);
    th_set_slow_path_reason(pool, TH_SLOW_VIEW_COUNTERS, is_needed);
    th_set_slow_path_reason(pool, TH_SLOW_INACTIVE_SPLIT,
                            th_books_current(&counters->torch.segments, TH_BLOCKS) != 0);
}

static void count_pending(th_pool *pool, const th_block *block, int64_t sign) {
    th_torch_count_pending(&pool->account.view_counters.torch, th_class_of(block->size), sign,
                           block->used.requested, block->size);
    th_view_counters_refresh(pool);
}

void th_count_handed_out(th_pool *pool, th_block *block) {
    th_view_counters *counters = &pool->account.view_counters;
    th_count_inactive_split(pool, block, false);
    if (th_torch_has_pending(&counters->torch))
        th_torch_raise_peaks(&counters->torch, &pool->account.books);
    if (counters->taggers.first != NULL || th_common_tag_is_in_use())
        th_tagging_apply(pool, block);
    TH_EMIT(block, pool, TALLY_EVENT_ALLOC, 0, block);
}

void th_count_freed(th_pool *pool, const th_block *block, bool becomes_pending) {
    TH_EMIT(block, pool, TALLY_EVENT_FREE, becomes_pending ? TALLY_EVENT_IS_PENDING : 0, block);
    if ((block->flags & TH_BLOCK_TAGGED) != 0)
        th_tagging_remove(pool, block);
    if (becomes_pending)
        count_pending(pool, block, 1);
}

void th_count_reusable(th_pool *pool, const th_block *block) {
    th_count_inactive_split(pool, block, true);
    if (block->state == TH_BLOCK_PENDING) {
        count_pending(pool, block, -1);
        TH_EMIT(block, pool, TALLY_EVENT_REUSABLE, 0, block);
    }
}

void th_count_segment(th_pool *pool, th_size_class size_class, bool is_added) {
    th_books *segments = &pool->account.view_counters.torch.segments;
    th_books_move(segments, &segments->classes[size_class], TH_BLOCKS, 1, is_added);
    th_view_counters_refresh(pool);
}

void th_view_counters_close(th_pool *pool) {
    th_scopes_detach(&pool->account.books);
    th_tagging_close(pool);
    if (pool->account.combined != NULL) {
        th_scopes_detach(&pool->account.combined->books);
        free(pool->account.combined);
    }
}

typedef struct recount {
    int64_t segments, pieces, piece_bytes, pending_blocks, pending_requested;
    int64_t untagged_blocks, untagged_bytes, own_bytes;
} recount;

static void recount_block(const th_pool *pool, const th_block *block, recount *count) {
    if (block->state == TH_BLOCK_LIVE && th_is_own_block(pool, block))
        count->own_bytes += (int64_t)block->size;
    if (block->state == TH_BLOCK_PENDING) {
        count->pending_blocks++;
        count->pending_requested += (int64_t)block->used.requested;
    } else if (block->state == TH_BLOCK_LIVE && (block->flags & TH_BLOCK_TAGGED) == 0) {
        count->untagged_blocks++;
        count->untagged_bytes += (int64_t)block->size;
    } else if (block->state == TH_BLOCK_FREE && block->region->is_segment &&
               !th_block_fills_region(block)) {
        count->pieces++;
        count->piece_bytes += (int64_t)block->size;
    }
}

static int64_t noted_now(const th_books *books, th_quantity quantity) {
    return (int64_t)th_books_current(books, quantity);
}

static tally_status expect_noted(const char *name, int64_t noted, int64_t found) {
    return noted == found ? TALLY_OK
                          : th_fail(TALLY_ERROR_CORRUPT,
                                    "corrupt counters: %s: %" PRId64 " noted, %" PRId64 " found",
                                    name, noted, found);
}

static tally_status verify_combined(th_pool *pool, const th_observed_totals *observed) {
    const uint64_t added[TH_QUANTITY_COUNT] = {
        [TH_BLOCKS] = observed->blocks,
        [TH_REQUESTED] = observed->requested,
        [TH_ALLOCATED] = observed->allocated,
        [TH_PENDING] = observed->pending,
        [TH_CACHED] = observed->committed - observed->allocated - observed->pending,
        [TH_COMMITTED] = observed->committed};
    for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++) {
        TH_TRY(expect_noted(th_quantity_name(quantity), noted_now(th_public_books(pool), quantity),
                            (int64_t)(th_current(pool, quantity) + added[quantity])));
    }
    return TALLY_OK;
}

tally_status th_view_counters_verify(th_pool *pool) {
    recount count = {0};
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        count.segments += region->is_segment;
        for (th_block *block = region->edge.after; block != &region->edge; block = block->after)
            recount_block(pool, block, &count);
    }
    const th_torch_counters *torch = &pool->account.view_counters.torch;
    const th_active *active = torch->active[TH_ACTIVE_ALL];
    const tally_tag_stats untagged =
        th_tags_read(&pool->account.view_counters.tags, th_public_books(pool), 0);
    const th_observed_totals observed = th_observed_recount(pool);
    count.untagged_blocks += (int64_t)observed.untagged_blocks;
    count.untagged_bytes += (int64_t)observed.untagged_bytes;
    TH_TRY(verify_combined(pool, &observed));
    TH_TRY(expect_noted("segments", noted_now(&torch->segments, TH_BLOCKS), count.segments));
    TH_TRY(
        expect_noted("split blocks", noted_now(&torch->inactive_split, TH_BLOCKS), count.pieces));
    TH_TRY(expect_noted("split bytes", noted_now(&torch->inactive_split, TH_CACHED),
                        count.piece_bytes));
    TH_TRY(expect_noted("pending blocks", active[TH_BLOCKS].pending, count.pending_blocks));
    TH_TRY(expect_noted("pending requests", active[TH_REQUESTED].pending, count.pending_requested));
    if (!pool->account.live.is_unknown)
        TH_TRY(expect_noted("live bytes", (int64_t)*pool->account.live.cell, count.own_bytes));
    TH_TRY(expect_noted("untagged blocks", untagged.blocks, count.untagged_blocks));
    return expect_noted("untagged bytes", untagged.allocated_bytes, count.untagged_bytes);
}

void th_reset_peaks(th_pool *pool) {
    th_books_reset_peaks(&pool->account.books);
    th_torch_reset_peaks(&pool->account.view_counters.torch, &pool->account.books);
    th_xla_reset_peak(&pool->account.view_counters.xla, &pool->account.books);
    th_tags_reset_peaks(&pool->account.view_counters.tags);
    if (pool->account.combined != NULL)
        th_combined_reset_peaks(pool->account.combined);
}

void th_reset_cumulative(th_pool *pool) {
    th_books_reset_cumulative(&pool->account.books);
    th_torch_reset_cumulative(&pool->account.view_counters.torch);
    th_xla_reset_count(&pool->account.view_counters.xla);
    if (pool->account.combined != NULL)
        th_combined_reset_cumulative(pool->account.combined);
}
