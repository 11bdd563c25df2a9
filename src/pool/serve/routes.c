#include "pool/serve/routes.h"

#include "pool/account/books.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/private_pools.h"
#include "pool/serve/fit.h"
#include "pool/serve/request.h"

#include <inttypes.h>

static _Thread_local th_route own_route;

void th_route_take(const th_pool *pool, th_request *request) {
    if (pool->cache.bypasses > 0 && own_route.pool == pool) {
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
        TH_TRY(th_pending_collect(pool, th_allowed_wait_mode(pool)));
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
        (*claimed)->flags |= TH_BLOCK_IN_OTHER_ARENA;
        th_book_transfer(pool, lender->column, own->column, range.size);
    }
    return status;
}

tally_status th_route_begin(th_route route) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(route.pool, route.private_pool, &private_pool));
    th_bypass_warm_path(route.pool, 1);
    own_route = route;
    return TALLY_OK;
}

void th_route_end(th_pool *pool) {
    own_route.pool = NULL;
    th_bypass_warm_path(pool, -1);
}
