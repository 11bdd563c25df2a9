/* Resizing a block where it lies. */
#include "pool/account/books.h"
#include "pool/account/emit.h"
#include "pool/cache/blocks.h"
#include "pool/order/streams.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/serve/fit.h"
#include "pool/serve/request.h"

static tally_status grow(th_pool *pool, th_block *block, uint64_t size) {
    th_request request = {.size = size - block->size, .arena = block->region->arena};
    th_block *next = block->after;
    if (next->state != TH_BLOCK_FREE || next->size < request.size || size > pool->device_total)
        return TALLY_ERROR_OUT_OF_MEMORY;
    th_block *added = NULL;
    TH_TRY(th_request_claim(pool, &request, next, (th_span){next->address, request.size}, &added));
    th_ring_drop(&pool->blocks, added);
    block->size = size;
    return TALLY_OK;
}

static bool resize(th_pool *pool, th_block *block, uint64_t requested) {
    th_arena *arena = block->region->arena;
    const uint64_t size = th_block_size_for(pool, requested);
    const uint64_t former = block->size;
    const uint64_t calls_before = pool->memory.memory_calls;
    if (block->flags != 0 ||
        (pool->account.slow_path_reasons & (TH_SLOW_VIEW_COUNTERS | TH_SLOW_INACTIVE_SPLIT)) != 0 ||
        pool->api.annotation.pins_sizes || th_class_of(size) != arena->size_class ||
        arena->lane->stream->state != TH_STREAM_OPEN ||
        th_records_reserve(&pool->blocks, sizeof(th_block), 1) != TALLY_OK ||
        (size > former && grow(pool, block, size) != TALLY_OK))
        return false;
    TH_EMIT(resize, pool, block, former, size, requested);
    const bool is_own = th_is_own_block(pool, block);
    th_book_free(pool, arena->column, block->used.requested, former, TH_CACHED, is_own);
    th_book_alloc(pool, arena->column, requested, size, is_own);
    TH_BOOK_COUNT(pool, misses, pool->memory.memory_calls != calls_before);
    block->used.requested = requested;
    if (size < former) {
        th_block *rest = th_cut(&pool->blocks, block, size);
        rest =
            th_merge_stamped(&arena->index, &pool->blocks, rest, rest->size, th_clock_tick(pool));
        th_cache_limit_after_free(pool, rest);
    }
    return true;
}

tally_status th_pool_resize(th_pool *pool, void *pointer, uint64_t size, uint64_t *former_size,
                            bool *is_resized) {
    th_lock_acquire(&pool->lock);
    th_block *block = NULL;
    const tally_status status = th_block_find(pool, pointer, &block);
    if (status == TALLY_OK) {
        *former_size = block->used.requested;
        *is_resized = size > 0 && resize(pool, block, size);
    }
    th_lock_release(&pool->lock);
    return status;
}
