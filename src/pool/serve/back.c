#include "pool/serve/back.h"

#include "pool/core/unlocked.h"
#include "pool/memory/coverage.h"
#include "pool/memory/extents.h"
#include "pool/memory/regions.h"
#include "pool/policy/figures.h"
#include "pool/policy/growth.h"
#include "pool/serve/request.h"
#include "pool/serve/stitch.h"

static tally_status map_unmapped_extents(th_pool *pool, const th_block *block) {
    TH_LIST_EACH(th_extent, extent, &pool->memory.unmapped_extents) {
        if (extent->size_class == block->region->arena->size_class &&
            extent->generation == pool->account.generation && !extent->is_leaving) {
            const th_gap gap = th_first_gap_for(pool, block, extent->size);
            TH_TRY(gap.size > 0 ? th_mapping_add(pool, block->region, gap.address, extent)
                                : TALLY_OK);
        }
    }
    return TALLY_OK;
}

/* Refuses growth that has no room before it starts, since growing step by step into a failure would
 * fill the device and raise the peak. Some drivers have more than they report, so one extent of the
 * whole size is tried first. */
static tally_status check_room(th_pool *pool, th_request *request, uint64_t growth) {
    const th_figures heap = th_request_figures(pool, request);
    const uint64_t under_limit = th_round_down(th_room_under_limit(pool), heap.page);
    int64_t reported = TALLY_UNSET;
    int64_t total = TALLY_UNSET;
    if (growth > under_limit || growth > th_largest_extent(&heap))
        th_driver_memory_info(pool->driver, &reported, &total);
    const uint64_t room =
        reported != TALLY_UNSET ? th_min(under_limit, (uint64_t)reported) : under_limit;
    if (growth <= room)
        return TALLY_OK;
    th_extent *extent = NULL;
    const tally_status status =
        growth <= heap.max_segment_size
            ? th_extent_create(pool, request->arena->size_class, growth, &extent)
            : TALLY_ERROR_OUT_OF_MEMORY;
    return status == TALLY_ERROR_OUT_OF_MEMORY ? th_request_refuse(request, growth - room) : status;
}

static tally_status add_extent(th_pool *pool, const th_figures *heap, th_region *region, th_gap gap,
                               uint64_t *size) {
    const th_arena *arena = region->arena;
    const bool is_at_top = gap.address + gap.size > region->backed_end;
    const uint64_t reached = arena->reserved - (th_span_end(&region->span) - gap.address);
    const uint64_t held = th_min(th_column_current(arena->column, TH_COMMITTED), reached);
    *size = th_next_extent(heap, gap.size, gap.room, is_at_top ? held : 0);
    th_extent *extent = NULL;
    tally_status status = th_extent_create(pool, arena->size_class, *size, &extent);
    if (status == TALLY_ERROR_OUT_OF_MEMORY && *size > gap.size) {
        *size = gap.size;
        status = th_extent_create(pool, arena->size_class, *size, &extent);
    }
    return status == TALLY_OK ? th_mapping_add(pool, region, gap.address, extent) : status;
}

static tally_status grow(th_pool *pool, const th_request *request, const th_block *block) {
    const th_figures heap = th_request_figures(pool, request);
    uint64_t size = 0;
    for (th_gap gap = th_next_gap(pool, block, block->address); gap.size > 0;
         gap = th_next_gap(pool, block, gap.address + size))
        TH_TRY(add_extent(pool, &heap, block->region, gap, &size));
    return TALLY_OK;
}

static tally_status fill_gaps(th_pool *pool, th_request *request, th_block *block) {
    TH_TRY(map_unmapped_extents(pool, block));
    const th_gap gaps = th_sum_gaps(pool, block->region, th_block_span(block));
    if (gaps.size == 0)
        return TALLY_OK;
    th_donors donors;
    TH_TRY(th_choose_donors(pool, request, gaps.size, gaps.room, &donors));
    TH_TRY(check_room(pool, request, th_less(gaps.size, donors.bytes)));
    request->has_counted_all_idle = false; /* some may fit no gap after all */
    TH_TRY(th_stitch(pool, request, &donors, block));
    TH_TRY(map_unmapped_extents(pool, block));
    const uint64_t growth = th_sum_gaps(pool, block->region, th_block_span(block)).size;
    TH_TRY(growth > 0 ? th_shed_before_growth(pool, request, growth) : TALLY_OK);
    return grow(pool, request, block);
}

tally_status th_back_block(th_pool *pool, th_request *request, th_block *claimed) {
    th_change change;
    th_change_begin(pool, &change);
    tally_status status = fill_gaps(pool, request, claimed);
    status = status == TALLY_OK ? th_mappings_open(pool, claimed) : status;
    th_change_end(pool, &change);
    /* A driver may also have no room for a mapping. */
    return status == TALLY_ERROR_OUT_OF_MEMORY && request->shortfall == 0
               ? th_request_refuse(
                     request,
                     th_max(th_sum_gaps(pool, claimed->region, th_block_span(claimed)).size,
                            pool->driver->page))
               : status;
}
