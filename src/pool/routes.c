#include "pool/routes.h"

#include "pool/blocks.h"
#include "pool/operations.h"
#include "pool/pending.h"
#include "pool/private_pools.h"

#include <inttypes.h>

typedef struct route {
    th_pool *pool;
    tally_private_pool private_pool;
    uint64_t address;
} route;

static _Thread_local route own_route;

void th_route_take(const th_pool *pool, th_request *request) {
    if (pool->routes > 0 && own_route.pool == pool) {
        request->private_pool = own_route.private_pool;
        request->address = own_route.address;
        own_route.pool = NULL; /* a pressure callback's own requests have no route */
    }
}

/* The free block of the request's lane that holds the whole range, or NULL. */
static th_block *find_room(const th_pool *pool, const th_request *request, th_span range) {
    th_block *block = th_block_around(pool, range.address);
    return block != NULL && block->region->arena->lane == request->arena->lane &&
                   block->state == TH_BLOCK_FREE && th_span_covers(th_block_span(block), range)
               ? block
               : NULL;
}

tally_status th_request_place_at(th_pool *pool, th_request *request, th_block **claimed) {
    const th_span range = {request->address, request->size};
    if (range.address % request->alignment != 0) {
        return th_fail(TALLY_ERROR_BAD_ALIGNMENT, "%p is not a multiple of %" PRIu64,
                       th_pointer_to(range.address), request->alignment);
    }
    th_block *block = find_room(pool, request, range);
    if (block == NULL && th_current(pool, TH_PENDING) > 0) {
        TH_TRY(th_pending_collect(pool, th_allowed_patience(pool)));
        block = find_room(pool, request, range);
    }
    if (block == NULL) {
        return th_fail(TALLY_ERROR_IN_USE,
                       "%" PRIu64 " bytes at %p are not free in private pool %" PRIu64
                       " on this stream",
                       range.size, th_pointer_to(range.address), request->private_pool);
    }
    th_arena *own = request->arena;
    th_arena *lender = request->arena = block->region->arena;
    const tally_status status = th_request_claim(pool, request, block, range, claimed);
    request->arena = own;
    if (status == TALLY_OK && lender != own) {
        (*claimed)->duties |= TH_DUTY_BORROWED;
        th_books_transfer(&pool->books, lender->column, own->column, range.size);
    }
    return status;
}

static tally_status begin_route(th_pool *pool, tally_private_pool id) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    pool->routes++;
    th_set_recent_lane(pool, NULL);
    return TALLY_OK;
}

static tally_status alloc_routed(tally_allocator *allocator, route chosen, uint64_t size,
                                 uint64_t alignment, tally_stream stream, void **pointer) {
    if (pointer != NULL) {
        *pointer = NULL;
    }
    TH_TRY(th_pool_enter(allocator, "allocating from a private pool", &chosen.pool));
    TH_TRY(th_pool_unlock(chosen.pool, begin_route(chosen.pool, chosen.private_pool)));
    own_route = chosen;
    const tally_status status = tally_alloc(allocator, size, alignment, stream, pointer);
    own_route.pool = NULL;
    th_lock_acquire(&chosen.pool->lock);
    chosen.pool->routes--;
    return th_pool_unlock(chosen.pool, status);
}

tally_status tally_private_pool_alloc(tally_allocator *allocator, tally_private_pool pool,
                                      uint64_t size, uint64_t alignment, tally_stream stream,
                                      void **pointer) {
    return alloc_routed(allocator, (route){.private_pool = pool}, size, alignment, stream, pointer);
}

tally_status tally_private_pool_alloc_at(tally_allocator *allocator, tally_private_pool pool,
                                         uint64_t size, tally_stream stream, void *address) {
    if (address == NULL || size == 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "neither `address` nor `size` may be 0");
    }
    const route chosen = {.private_pool = pool, .address = th_address_of(address)};
    void *given = NULL;
    TH_TRY(alloc_routed(allocator, chosen, size, 0, stream, &given));
    if (given != address) {
        TH_TRY(tally_free(allocator, given));
        return th_fail(TALLY_ERROR_UNSUPPORTED, "a wrapper moves blocks, so none can be put at %p",
                       address);
    }
    return TALLY_OK;
}
