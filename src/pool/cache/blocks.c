#include "pool/cache/blocks.h"

#include "pool/account/books.h"
#include "pool/account/view_counters.h"
#include "pool/cache/exports.h"
#include "pool/cache/pending.h"
#include "pool/memory/aliases.h"
#include "pool/order/fences.h"

#include <inttypes.h>

th_block *th_block_recycle(th_pool *pool, th_block *block, uint64_t freed_at) {
    th_arena *arena = block->region->arena;
    freed_at = th_max(freed_at, arena->lane->launches_end);
    th_count_reusable(pool, block);
    th_book_transfer(pool, th_block_column(pool, block), arena->column, block->size);
    const uint64_t ready =
        (block->flags & TH_BLOCK_ON_ALIAS) != 0 ? th_alias_leave(block, freed_at) : block->size;
    return th_merge_stamped(&arena->index, &pool->blocks, block, ready, freed_at);
}

th_block *th_block_end(th_pool *pool, th_block *block, uint64_t freed_at) {
    th_lookup_remove_entry(&pool->cache.live, &block->entry);
    const bool is_imported =
        (block->flags & TH_BLOCK_EXPORTED) != 0 && th_export_outlives(pool, block, freed_at);
    const bool must_wait = is_imported || (block->flags & TH_BLOCK_HAS_USES) != 0;
    th_count_freed(pool, block, must_wait);
    th_book_free(pool, th_block_column(pool, block), block->used.requested, block->size,
                 must_wait ? TH_PENDING : TH_CACHED, th_is_own_block(pool, block));
    if (must_wait) {
        th_pending_begin(pool, block, freed_at);
        block->used.waits += is_imported;
    } else {
        block = th_block_recycle(pool, block, freed_at);
    }
    return block;
}

tally_status th_block_record(th_pool *pool, const th_block *block, uint64_t freed_at) {
    if ((block->flags & TH_BLOCK_RECORDS_EVENT) == 0 || pool->driver->is_lost)
        return TALLY_OK;
    th_stream *own = th_region_stream(block->region);
    if (th_records_at_free(pool, own) && (block->flags & TH_BLOCK_OWNER_STREAM_UNUSED) == 0)
        TH_TRY(th_stream_fence_now(pool, own, freed_at));
    for (const th_use *use = th_block_uses(block); use != NULL; use = use->next_of_block)
        TH_TRY(th_stream_fence_now(pool, use->stream, freed_at));
    return TALLY_OK;
}

th_block *th_block_around(const th_pool *pool, uint64_t address) {
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        if (!region->is_leaving && address >= region->span.address &&
            address < region->backed_end) {
            th_block *block = region->edge.after;
            while (block->address + block->size <= address)
                block = block->after;
            return block;
        }
    }
    return NULL;
}

tally_status th_block_find(th_pool *pool, const void *pointer, th_block **block) {
    const uint64_t address = th_address_of(pointer);
    *block = th_live_block_at(pool, address);
    if (*block != NULL)
        return TALLY_OK;
    const th_block *around = th_block_around(pool, address);
    if (around != NULL && around->state == TH_BLOCK_LIVE) {
        return th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                       "unknown pointer %p: it lies %" PRIu64 " bytes into a live block", pointer,
                       address - around->address);
    }
    if (around != NULL && address % pool->alignment == 0)
        return th_fail(TALLY_ERROR_DOUBLE_FREE, "double free: %p has already been freed", pointer);
    return th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                   "unknown pointer %p: it is not a block of this allocator on %s", pointer,
                   pool->owner.device_name);
}
