#include "pool/serve/segments.h"

#include "base/size_text.h"
#include "pool/memory/regions.h"
#include "pool/order/fences.h"
#include "pool/serve/back.h"
#include "pool/serve/request.h"

/* A shared segment spares the driver many calls for middling requests. */
#define SHARED_SEGMENT (20 * TH_MIB)

/* Takes the smallest idle segment of another lane whose work is done. */
static tally_status adopt_segment(th_pool *pool, const th_request *request, uint64_t least,
                                  bool *is_adopted) {
    /* What a private pool takes serves nothing else, so it leaves large segments alone. */
    const uint64_t most =
        request->arena->lane->private_pool != NULL ? th_max(2 * least, SHARED_SEGMENT) : UINT64_MAX;
    th_block *best = NULL;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        if (lane == request->arena->lane || lane->private_pool != NULL ||
            lane->stream->state == TH_STREAM_INHERITED) {
            continue;
        }
        TH_INDEX_EACH(block, &lane->arenas[request->arena->size_class].index, least) {
            if (th_block_fills_region(block) && block->size <= (best != NULL ? best->size : most)) {
                TH_TRY(th_stream_poll(pool, lane->stream, block->free.freed_at));
                best = lane->stream->done >= block->free.freed_at ? block : best;
            }
        }
    }
    *is_adopted = best != NULL;
    if (best != NULL) {
        best->free.freed_at = 0;
        th_region_move(best->region, request->arena);
    }
    return TALLY_OK;
}

/* Where segments are few, each must be large enough that all of them can hold the device. */
static uint64_t preferred_size(const th_pool *pool, const th_request *request, uint64_t least) {
    const tally_backend *table = &pool->driver->table;
    if (table->max_segments == 0) {
        return request->arena->size_class == TH_LARGE && least < SHARED_SEGMENT / 2 ? SHARED_SEGMENT
                                                                                    : least;
    }
    if (pool->device_total != TH_NO_BOUND) {
        return pool->device_total / table->max_segments;
    }
    return table->max_segment_size != 0 ? table->max_segment_size
                                        : th_max(th_current(pool, TH_COMMITTED), SHARED_SEGMENT);
}

tally_status th_add_segment(th_pool *pool, th_request *request, uint64_t least) {
    const tally_backend *table = &pool->driver->table;
    const uint64_t page = pool->driver->page;
    const uint64_t exact = th_round_up(least, page);
    const uint64_t most =
        table->max_segment_size != 0 ? th_round_down(table->max_segment_size, page) : UINT64_MAX;
    if (exact > most) {
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW,
                       "a block of %s overflows the largest segment of %s, %s", TH_SIZE(least),
                       pool->driver->name, TH_SIZE(most));
    }
    bool is_adopted = false;
    TH_TRY(adopt_segment(pool, request, least, &is_adopted));
    if (is_adopted) {
        return TALLY_OK;
    }
    uint64_t size =
        th_min(th_max(th_round_up(preferred_size(pool, request, least), page), exact), most);
    TH_TRY(th_shed_before_growth(pool, request, table->max_segments != 0 ? exact : size));
    for (;;) {
        const tally_status status = th_segment_allocate(pool, request->arena, size);
        if (status != TALLY_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        if (size == exact) {
            TH_TRY(th_release_for(pool, request, size));
        }
        size = table->max_segments != 0 ? th_max(th_round_down(size / 2, page), exact) : exact;
    }
}
