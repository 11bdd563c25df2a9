#include "pool/cache/pending.h"

#include "pool/account/books.h"
#include "pool/cache/blocks.h"
#include "pool/cache/exports.h"
#include "pool/order/fences.h"
#include "pool/order/handover.h"

tally_status th_use_reserve(th_pool *pool) {
    return th_records_reserve(&pool->cache.uses, sizeof(th_use), 2);
}

void th_use_add(th_pool *pool, th_block *block, th_stream *stream) {
    if (stream == th_region_stream(block->region) || !th_driver_has_events(pool->driver)) {
        block->flags &= (uint8_t)~TH_BLOCK_OWNER_STREAM_UNUSED;
        return;
    }
    th_use *first = th_block_uses(block);
    for (const th_use *use = first; use != NULL; use = use->next_of_block)
        if (use->stream == stream)
            return;
    th_use *use = th_records_take(&pool->cache.uses);
    *use = (th_use){.next_of_block = first, .stream = stream, .block = block};
    block->used.uses = use;
    block->flags |=
        TH_BLOCK_HAS_USES | (th_records_at_free(pool, stream) ? TH_BLOCK_RECORDS_EVENT : 0);
    stream->references++;
}

void th_pending_begin(th_pool *pool, th_block *block, uint64_t freed_at) {
    block->state = TH_BLOCK_PENDING;
    block->used.waits = 0;
    for (th_use *use = th_block_uses(block); use != NULL; use = use->next_of_block) {
        use->freed_at = freed_at;
        if (use->stream->uses.first == NULL)
            th_list_append(&pool->cache.users, &use->stream->among_users);
        th_list_append(&use->stream->uses, &use->link);
        block->used.waits++;
        /* If this fails, a later event covers the same work. */
        (void)th_stream_fence(pool, use->stream, freed_at);
    }
}

void th_pending_end_wait(th_pool *pool, th_block *block, uint64_t freed_at) {
    if (--block->used.waits == 0) {
        th_book_reusable(pool, th_block_column(pool, block), block->size);
        /* The borrower ran after the lender's work and is done, so the memory needs no stamp. */
        const bool is_unused =
            (block->flags & TH_BLOCK_OWNER_STREAM_UNUSED) != 0 && !th_has_undeclared_uses(pool);
        th_block_recycle(pool, block, is_unused ? 0 : freed_at);
    }
}

static void end_use(th_pool *pool, th_use *use) {
    th_block *block = use->block;
    const uint64_t freed_at = use->freed_at;
    th_list_remove(&use->stream->uses, &use->link);
    if (use->stream->uses.first == NULL)
        th_list_remove(&pool->cache.users, &use->stream->among_users);
    use->stream->references--;
    th_records_give(&pool->cache.uses, use);
    th_pending_end_wait(pool, block, freed_at);
}

static tally_status collect_from(th_pool *pool, th_stream *stream) {
    const th_use *newest = TH_LIST_ITEM(th_use, stream->uses.last);
    TH_TRY(th_stream_poll(pool, stream, newest->freed_at));
    TH_LIST_EACH(th_use, use, &stream->uses) {
        if (use->freed_at > stream->done)
            break;
        end_use(pool, use);
    }
    return TALLY_OK;
}

tally_status th_pending_collect(th_pool *pool) {
    if (th_current(pool, TH_PENDING) == 0)
        return TALLY_OK;
    th_exports_collect(pool);
    TH_LIST_EACH_BY(th_stream, among_users, stream, &pool->cache.users)
        TH_TRY(collect_from(pool, stream));
    return TALLY_OK;
}
