/* Takes the smallest idle segment of another lane whose work is done. */
#include "pool/serve/segments.h"

#include "base/size_text.h"
#include "pool/memory/regions.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/region_size.h"
#include "pool/serve/request.h"

static tally_status adopt_segment(th_pool *pool, const th_request *request, uint64_t least,
                                  uint64_t fresh, bool *is_adopted) {
    const th_lane *own = request->arena->lane;
    /* What fits on PyTorch must fit here, and it would make a fresh segment. */
    const uint64_t most = th_has_undeclared_uses(pool) ? fresh
                          : own->private_pool != NULL  ? th_largest_private_segment(least)
                                                       : UINT64_MAX;
    const th_handover handover = th_handover_begin(pool, NULL, false);
    th_block *best = NULL;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (lane == own || lane->private_pool != NULL || lane->is_virtual ||
            lane->stream->state == TH_STREAM_INHERITED) {
            continue;
        }
        const th_arena *arena = &lane->arenas[request->arena->size_class];
        TH_INDEX_EACH(block, &arena->index, least) {
            bool is_allowed =
                th_block_fills_region(block) && block->size <= (best != NULL ? best->size : most);
            TH_TRY(is_allowed
                       ? th_handover_allows(&handover, arena, block->free.freed_at, &is_allowed)
                       : TALLY_OK);
            best = is_allowed ? block : best;
        }
    }
    *is_adopted = best != NULL;
    if (best != NULL) {
        best->free.freed_at = 0;
        th_region_move(best->region, request->arena);
    }
    return TALLY_OK;
}

tally_status th_add_segment(th_pool *pool, th_request *request, uint64_t least) {
    const th_figures heap = th_request_figures(pool, request);
    const uint64_t exact = th_round_up(least, heap.page);
    uint64_t size = th_segment_size(&heap, least, request->arena->size_class == TH_LARGE);
    if (exact > size) {
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW,
                       "a block of %s overflows the largest segment of %s, %s", TH_SIZE(least),
                       pool->driver->name, TH_SIZE(size));
    }
    bool is_adopted = false;
    TH_TRY(adopt_segment(pool, request, least, size, &is_adopted));
    if (is_adopted) {
        return TALLY_OK;
    }
    TH_TRY(th_shed_before_growth(pool, request, heap.max_segments != UINT64_MAX ? exact : size));
    for (;; size = th_smaller_segment(&heap, size, exact)) {
        const tally_status status = th_segment_allocate(pool, request->arena, size);
        if (status != TALLY_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        if (size == exact) {
            return th_request_refuse(request, size);
        }
    }
}
