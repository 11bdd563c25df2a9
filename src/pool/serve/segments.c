#include "pool/serve/segments.h"

#include "base/size_text.h"
#include "pool/cache/lanes.h"
#include "pool/memory/regions.h"
#include "pool/order/handover.h"
#include "pool/policy/figures.h"
#include "pool/policy/growth.h"
#include "pool/policy/region_size.h"
#include "pool/serve/request.h"

/* Sets `best` to the arena's smallest idle segment whose work is done, if there is one from `least`
 * to below `end` bytes. */
static tally_status find_segment(const th_handover *handover, const th_arena *arena, uint64_t least,
                                 uint64_t end, uint64_t looks, th_block **best) {
    for (th_block *block = th_index_fit(&arena->index, least);
         block != NULL && block->size < end && looks > 0;
         block = th_index_larger(&arena->index, block), looks--) {
        bool is_allowed = th_block_fills_region(block);
        TH_TRY(is_allowed ? th_handover_allows(handover, arena, block->free.freed_at, &is_allowed)
                          : TALLY_OK);
        if (is_allowed) {
            *best = block;
            break;
        }
    }
    return TALLY_OK;
}

static tally_status adopt_segment(th_pool *pool, const th_request *request, uint64_t least,
                                  uint64_t fresh, bool *is_adopted) {
    const th_lane *own = request->arena->lane;
    /* Under a framework, a job that fits under PyTorch must fit here. So no segment is adopted that
     * is larger than the new one which PyTorch would make. */
    const uint64_t most = th_has_undeclared_uses(pool) ? fresh
                          : own->private_pool != NULL  ? th_largest_private_segment(least)
                                                       : TH_MAX_SIZE;
    th_figures heap = th_request_figures(pool, request);
    /* A lane of segments never puts the pool under pressure, but its request may have met some. */
    heap.is_under_pressure |= request->met_pressure;
    const uint64_t looks = th_most_vain_looks(&heap);
    const th_handover handover = th_handover_begin(pool, NULL, false);
    th_block *best = NULL;
    for (uint64_t left = th_min(pool->cache.public_lane_count, looks); left > 0; left--) {
        const th_lane *lane = th_next_public_lane(pool);
        if (lane != own && !lane->is_virtual && lane->stream->state != TH_STREAM_INHERITED) {
            TH_TRY(find_segment(&handover, &lane->arenas[request->arena->size_class], least,
                                best != NULL ? best->size : most + 1, looks, &best));
        }
    }
    *is_adopted = best != NULL;
    if (best != NULL) {
        th_lane_put_first(pool, best->region->arena->lane);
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
    if (is_adopted)
        return TALLY_OK;
    TH_TRY(th_shed_before_growth(pool, request, heap.max_segments != UINT64_MAX ? exact : size));
    for (;; size = th_smaller_segment(&heap, size, exact)) {
        const tally_status status = th_segment_allocate(pool, request->arena, size);
        if (status != TALLY_ERROR_OUT_OF_MEMORY)
            return status;
        if (size == exact)
            return th_request_refuse(request, size);
    }
}
