#include "pool/serve/hit.h"

#include "pool/account/books.h"
#include "pool/account/inactive_split.h"
#include "pool/account/view_counters.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/memory/aliases.h"
#include "pool/memory/windows.h"
#include "pool/order/streams.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/serve/host.h"
#include "pool/serve/miss.h"

static TH_NOINLINE tally_status count_and_unlock(th_pool *pool, th_block *block) {
    const uint8_t reasons = pool->account.slow_path_reasons;
    if (reasons != TH_SLOW_HOST)
        th_count_handed_out(pool, block);
    if ((reasons & TH_SLOW_HOST) != 0)
        th_host_after_alloc(pool, block);
    th_lock_release(&pool->lock);
    return TALLY_OK;
}

static TH_NOINLINE tally_status count_split_and_unlock(th_pool *pool, const th_block *block) {
    th_count_inactive_split(pool, block, false);
    return th_pool_unlock(pool, TALLY_OK);
}

/* A repeated step finds memory under its window, and so needs none of what a miss prepares. */
static TH_NOINLINE tally_status serve_from_aliases(th_pool *pool, uint64_t requested,
                                                   th_block *best_fit, tally_stream stream,
                                                   void **pointer) {
    th_arena *arena = best_fit != NULL ? best_fit->region->arena : NULL;
    th_block *block =
        arena != NULL && arena->has_aliases
            ? th_claim_mapped_window(pool, best_fit, th_block_size_for(pool, requested))
            : NULL;
    if (block == NULL)
        return th_pool_serve(pool, requested, 0, stream, pointer);
    *pointer = th_pointer_to(block->address);
    th_block_hand_out(pool, arena->column, block, requested, true);
    return pool->account.slow_path_reasons != 0 ? count_and_unlock(pool, block)
                                                : th_pool_unlock(pool, TALLY_OK);
}

/* The lock's holder may be this very thread, in a callback. That is checked only here, so that the
 * warm path does not pay for it. */
static TH_COLD tally_status contend(th_pool *pool) {
    TH_TRY(th_check_not_in_callout());
    th_lock_contend(&pool->lock);
    return TALLY_OK;
}

TH_INLINE tally_status lock(th_pool *pool) {
    TH_LOCK_CHECK(th_is_in_callout() ? (void)0 : th_lock_check_order(&pool->lock));
    return TH_LIKELY(th_lock_try(&pool->lock)) ? TALLY_OK : contend(pool);
}

tally_status th_pool_alloc(tally_allocator *self, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer) {
    th_pool *pool = th_pool_from(self);
    TH_TRY(lock(pool));
    const uint64_t size = th_block_size_for(pool, requested);
    const uint64_t handle = th_address_of(stream) & pool->stream_mask;
    if (TH_UNLIKELY(pool->cache.recent_handle != handle) && !th_switch_to_warm_stream(pool, handle))
        return th_pool_serve(pool, requested, alignment, stream, pointer);
    th_arena *arena = pool->cache.recent_arenas[th_class_of(size)];
    if (TH_UNLIKELY(arena == NULL || alignment > pool->alignment || pool->cache.live.room == 0 ||
                    !th_records_has_spare(&pool->blocks)))
        return th_pool_serve(pool, requested, alignment, stream, pointer);

    th_block *block = th_index_fit(&arena->index, size);
    if (TH_UNLIKELY(block == NULL || block->free.ready < size))
        return serve_from_aliases(pool, requested, block, stream, pointer);
    *pointer = th_pointer_to(block->address);
    block = th_carve(&arena->index, &pool->blocks, block, size);
    block->flags = 0;
    th_block_hand_out(pool, arena->column, block, requested, true);
    if (TH_UNLIKELY(pool->account.slow_path_reasons != 0)) {
        return pool->account.slow_path_reasons == TH_SLOW_INACTIVE_SPLIT
                   ? count_split_and_unlock(pool, block)
                   : count_and_unlock(pool, block);
    }
    th_lock_release(&pool->lock);
    return TALLY_OK;
}

TH_INLINE tally_status free_plainly(th_pool *pool, th_entry **slot, th_block *block, uint64_t ready,
                                    bool is_own) {
    th_block_unlist(pool, slot);
    th_arena *arena = block->region->arena;
    th_book_free(pool, arena->column, block->used.requested, block->size, TH_CACHED, is_own);
    th_merge(&arena->index, &pool->blocks, block, ready)->free.freed_at = th_clock_tick(pool);
    return th_pool_unlock(pool, TALLY_OK);
}

/* The general case of a free. If it fails, the block is still live. */
static TH_NOINLINE tally_status free_fully(th_pool *pool, th_block *block) {
    if ((block->flags & TH_BLOCK_IS_WORKSPACE) != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "%p is a workspace: release it instead of freeing it",
                       th_pointer_to(block->address));
    }
    const uint64_t freed_at = th_clock_tick(pool);
    TH_TRY(th_block_record(pool, block, freed_at));
    th_cache_limit_after_free(pool, th_block_end(pool, block, freed_at));
    return TALLY_OK;
}

static TH_NOINLINE tally_status free_on_host(th_pool *pool, th_entry **slot, th_block *block) {
    th_host_before_free(pool, block);
    return block->flags == 0 && pool->account.slow_path_reasons == TH_SLOW_HOST
               ? free_plainly(pool, slot, block, block->size, th_is_own_block(pool, block))
               : th_pool_unlock(pool, free_fully(pool, block));
}

static TH_NOINLINE tally_status free_flagged(th_pool *pool, th_entry **slot, th_block *block) {
    /* Every free of a pool of segments comes here, so that case is kept short. */
    if (block->flags == 0 && (pool->account.slow_path_reasons &
                              ~(TH_SLOW_VIEW_COUNTERS | TH_SLOW_INACTIVE_SPLIT)) == 0) {
        th_count_inactive_split(pool, block, true);
        return free_plainly(pool, slot, block, block->size, true);
    }
    if (block->flags == TH_BLOCK_ON_ALIAS && pool->account.slow_path_reasons == 0) {
        const uint64_t ready = th_alias_leave(block, pool->order.clock + 1);
        return free_plainly(pool, slot, block, ready, true);
    }
    return th_is_host(pool) ? free_on_host(pool, slot, block)
                            : th_pool_unlock(pool, free_fully(pool, block));
}

static TH_COLD tally_status explain(th_pool *pool, const void *pointer) {
    th_block *block = NULL;
    return th_pool_unlock(pool, th_block_find(pool, pointer, &block));
}

TH_INLINE tally_status free_block(th_pool *pool, void *pointer, bool explains) {
    TH_TRY(lock(pool));
    th_entry **slot = th_lookup_slot(&pool->cache.live, th_address_of(pointer));
    th_block *block = (th_block *)*slot;
    if (TH_UNLIKELY(block == NULL)) {
        return explains ? explain(pool, pointer)
                        : th_pool_unlock(pool, TALLY_ERROR_UNKNOWN_POINTER);
    }
    if (TH_UNLIKELY((block->flags | pool->account.slow_path_reasons) != 0))
        return free_flagged(pool, slot, block);
    return free_plainly(pool, slot, block, block->size, true);
}

tally_status th_pool_free(tally_allocator *self, void *pointer) {
    return free_block(th_pool_from(self), pointer, true);
}

bool th_pool_try_free(th_pool *pool, void *pointer) {
    return free_block(pool, pointer, false) == TALLY_OK;
}

bool th_pool_has_block(th_pool *pool, const void *pointer) {
    th_lock_acquire(&pool->lock);
    const bool has = th_live_block_at(pool, th_address_of(pointer)) != NULL;
    th_lock_release(&pool->lock);
    return has;
}
