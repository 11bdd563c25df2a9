#include "pool/serve/stitch.h"

#include "pool/memory/aliases.h"
#include "pool/memory/extents.h"
#include "pool/memory/idle.h"
#include "pool/order/capture.h"
#include "pool/order/fences.h"
#include "pool/serve/back.h"
#include "pool/serve/request.h"
#include "pool/serve/takeover.h"

enum { MOST_CONFLICTS = 6, HEAP_PARTS = 128 };

/* An address that has lost its extent this often gets fresh memory, if there is room. That is what
 * lets a repeated step settle. The smaller the request, the less there is to gain by trying again.
 */
static uint64_t conflict_limit(const th_pool *pool, const th_request *request) {
    const uint64_t parts = request->size * HEAP_PARTS / th_high_water(pool, request);
    return th_min(th_max(parts, 1), MOST_CONFLICTS);
}

static tally_status give_second_address(th_pool *pool, const th_request *request,
                                        const th_idle *idle, th_region *region, uint64_t address,
                                        bool is_forced, bool *is_taken) {
    th_mapping *old = idle->mapping;
    TH_TRY(th_alias_order(pool, request, old, idle->freed_at, is_forced, is_taken));
    if (!*is_taken) {
        return TALLY_OK;
    }
    /* An event now spares a longer wait on the day that the old mapping has to go. */
    TH_TRY(th_stream_fence(pool, th_region_stream(old->region), idle->freed_at));
    TH_TRY(th_mapping_add(pool, region, address, old->extent));
    th_idle_mark_unready(idle);
    old->counts_users = true;
    old->used_at = idle->freed_at;
    return th_alias_pass(pool, TH_LIST_ITEM(th_mapping, old->extent->mappings.last));
}

static tally_status move(th_pool *pool, const th_request *request, const th_idle *idle,
                         th_region *region, uint64_t address, bool *is_taken) {
    th_stream *stream = th_region_stream(idle->block->region);
    TH_TRY(th_stream_reach(pool, stream, idle->freed_at, request->wait_mode));
    *is_taken = stream->done >= idle->freed_at && !th_is_capturing(pool);
    if (!*is_taken) {
        return TALLY_OK;
    }
    th_extent *extent = idle->mapping->extent;
    TH_TRY(th_count_conflict(pool, idle->mapping));
    TH_TRY(th_idle_unmap(pool, idle));
    return th_mapping_add(pool, region, address, extent);
}

tally_status th_stitch(th_pool *pool, th_request *request, th_region *region, th_span *gap,
                       bool is_forced) {
    if (!pool->options.stitch || th_driver_is_synchronous(pool->driver)) {
        return TALLY_OK;
    }
    /* A graph's memory must have no other address. */
    const bool aliases =
        th_has_flag(pool, TALLY_BACKEND_ALIASING) && request->arena->lane->private_pool == NULL;
    const uint64_t limit = is_forced ? UINT64_MAX : conflict_limit(pool, request);
    if (th_conflicts_at(pool, region, gap->address) >= limit) {
        return TALLY_OK;
    }
    TH_TRY(th_idle_collect(pool, NULL, TH_HIGHEST_FIRST));
    for (size_t i = 0; i < pool->memory.idle.count && gap->size > 0; i++) {
        if (th_conflicts_at(pool, region, gap->address) >= limit) {
            break;
        }
        const th_idle *idle = &pool->memory.idle.items[i];
        const th_arena *source = idle->block->region->arena;
        /* With room, moving within a stream would only have to be undone in the next step. */
        if (idle->span.size > gap->size || source->size_class != region->arena->size_class ||
            (!is_forced && !aliases && source == region->arena)) {
            continue;
        }
        bool is_taken = false;
        TH_TRY(aliases ? give_second_address(pool, request, idle, region, gap->address, is_forced,
                                             &is_taken)
                       : move(pool, request, idle, region, gap->address, &is_taken));
        if (is_taken) {
            gap->address += idle->span.size;
            gap->size -= idle->span.size;
        }
    }
    return TALLY_OK;
}
