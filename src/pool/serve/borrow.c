/* The request's own stream comes first, since that needs no wait. */
#include "pool/serve/borrow.h"

#include "pool/account/books.h"
#include "pool/cache/pending.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/order/handover.h"
#include "pool/serve/request.h"

#define OTHER_STREAM_SURCHARGE (4 * TH_MAX_SIZE)

static void consider(const th_arena *arena, const th_request *request, uint64_t surcharge,
                     th_offer *best) {
    TH_INDEX_EACH(block, &arena->index, request->size) {
        const th_span part = th_longest_backed(block);
        const th_span range = {th_round_up(part.address, request->alignment), request->size};
        if (th_span_covers(part, range) && part.size + surcharge <= best->cost)
            *best = (th_offer){block, range, part.size + surcharge};
    }
}

th_offer th_best_backed_range(const th_arena *arena, const th_request *request) {
    th_offer best = {.cost = UINT64_MAX};
    consider(arena, request, 0, &best);
    return best;
}

static th_offer find_lender(const th_pool *pool, const th_request *request, bool spares_a_wait) {
    const th_lane *own = request->arena->lane;
    /* A small block would keep a large segment from going back to the driver. */
    const bool is_choosy = spares_a_wait && !own->is_virtual;
    th_offer best = {.cost = is_choosy ? OTHER_STREAM_SURCHARGE + 2 * request->size : UINT64_MAX};
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        const bool is_own_stream = lane->stream == own->stream;
        /* A caller who has turned virtual memory off may depend on that, as for sharing. */
        if ((spares_a_wait && is_own_stream) || (lane->is_virtual && !own->is_virtual))
            continue;
        const bool is_open =
            lane->private_pool == NULL || (lane->private_pool->lends && !spares_a_wait);
        if (lane == own || (is_open && own->private_pool == NULL)) {
            const uint64_t surcharge = is_own_stream ? 0 : OTHER_STREAM_SURCHARGE;
            consider(&lane->arenas[TH_SMALL], request, surcharge, &best);
            consider(&lane->arenas[TH_LARGE], request, surcharge, &best);
        }
    }
    return best;
}

static th_block *take(th_pool *pool, const th_request *request, th_offer offer) {
    th_arena *lender = offer.block->region->arena;
    th_block *block = th_carve_span(&lender->index, &pool->blocks, offer.block, offer.range);
    th_alias_join(block);
    if (lender == request->arena)
        return block;
    block->flags |= TH_BLOCK_IN_OTHER_ARENA;
    th_book_transfer(pool, lender->column, request->arena->column, request->size);
    /* The block returns to the lender when it is freed. The borrower's stream counts as a use, so
     * that it is pending until that stream is done. */
    th_use_add(pool, block, th_deciding_stream(pool, request->arena->lane));
    block->flags |= (block->flags & TH_BLOCK_HAS_USES) != 0 ? TH_BLOCK_OWNER_STREAM_UNUSED : 0;
    return block;
}

tally_status th_request_borrow(th_pool *pool, const th_request *request, bool spares_a_wait,
                               th_block **claimed, bool *has_waited) {
    *has_waited = false;
    TH_TRY(th_request_reserve_records(pool));
    const th_offer best = find_lender(pool, request, spares_a_wait);
    if (best.block == NULL)
        return TALLY_ERROR_OUT_OF_MEMORY;
    const th_arena *lender = best.block->region->arena;
    const uint64_t used_at = th_last_use(best.block->region, best.range, best.block->free.freed_at);
    const th_handover handover = th_handover_begin(pool, request->arena, true);
    bool is_allowed = false;
    TH_TRY(th_handover_allows(&handover, lender, used_at, &is_allowed));
    if (is_allowed) {
        TH_TRY(th_handover_order(&handover, lender, used_at));
        *claimed = take(pool, request, best);
        return TALLY_OK;
    }
    const th_wait_mode mode = spares_a_wait ? TH_SKIP_BUSY : th_allowed_wait_mode(pool);
    bool waits = mode != TH_SKIP_BUSY && used_at <= pool->order.submitted;
    TH_TRY(waits && mode == TH_WAIT_IF_IDLE ? th_known_streams_have_passed(pool, used_at, &waits)
                                            : TALLY_OK);
    if (waits) {
        th_stream *stream = th_deciding_stream(pool, lender->lane);
        TH_TRY(th_handover_await(pool, stream, used_at));
        *has_waited = stream->done >= used_at;
    }
    return TALLY_ERROR_OUT_OF_MEMORY;
}
