#include "pool/serve/routes.h"

#include "pool/account/books.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/private_pools.h"
#include "pool/core/unlocked.h"
#include "pool/reclaim/wait.h"
#include "pool/serve/fit.h"
#include "pool/serve/request.h"

#include <inttypes.h>

static _Thread_local th_route own_route;

/* A pressure callback runs inside the request, and its own requests have no route. */
void th_route_take(const th_pool *pool, th_request *request) {
    if (pool->cache.bypasses > 0 && own_route.pool == pool &&
        own_route.depth == th_pressure_depth()) {
        request->private_pool = own_route.private_pool;
        request->address = own_route.address;
        own_route.pool = NULL;
    }
}

/* The free block of the request's private pool and stream that holds the whole range, or NULL. */
static th_block *find_room(const th_pool *pool, const th_request *request, th_span range) {
    th_block *block = th_block_around(pool, range.address);
    const th_lane *own = request->arena->lane;
    const th_lane *lane = block != NULL ? block->region->arena->lane : NULL;
    return lane != NULL && lane->private_pool == own->private_pool && lane->stream == own->stream &&
                   block->state == TH_BLOCK_FREE && th_span_covers(th_block_span(block), range)
               ? block
               : NULL;
}

static tally_status claim_at(th_pool *pool, th_request *request, th_span range,
                             th_block **claimed) {
    th_block *block = find_room(pool, request, range);
    if (block == NULL) {
        TH_TRY(th_pending_collect(pool));
        block = find_room(pool, request, range);
    }
    if (block == NULL)
        return TALLY_ERROR_IN_USE;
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

tally_status th_request_place_at(th_pool *pool, th_request *request, th_block **claimed) {
    const th_span range = {request->address, request->size};
    if (range.address % request->alignment != 0) {
        return th_fail(TALLY_ERROR_BAD_ALIGNMENT, "%p is not a multiple of %" PRIu64,
                       th_pointer_to(range.address), request->alignment);
    }
    th_wait wait = {.mode = TH_WAIT,
                    .selection = {.lanes = TH_PRIVATE_LANES, .private_pool = request->private_pool},
                    .wanted = 1,
                    .goal = TH_FOR_PENDING};
    tally_status status = claim_at(pool, request, range, claimed);
    if (status == TALLY_ERROR_IN_USE && pool->options.host_wait) {
        (void)th_changes_await(pool, NULL);
        for (bool has_waited = true;
             has_waited &&
             (status = claim_at(pool, request, range, claimed)) == TALLY_ERROR_IN_USE;)
            TH_TRY(th_wait_once(pool, &wait, &has_waited));
    }
    return status != TALLY_ERROR_IN_USE
               ? status
               : th_fail(TALLY_ERROR_IN_USE,
                         "%" PRIu64 " bytes at %p are not free in private pool %" PRIu64
                         " on this stream",
                         range.size, th_pointer_to(range.address), request->private_pool);
}

tally_status th_route_begin(th_route route, th_route *outer) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(route.pool, route.private_pool, &private_pool));
    th_bypass_warm_path(route.pool, 1);
    *outer = own_route;
    own_route = route;
    own_route.depth = th_pressure_depth();
    return TALLY_OK;
}

void th_route_end(th_pool *pool, th_route outer) {
    own_route = outer;
    th_bypass_warm_path(pool, -1);
}
