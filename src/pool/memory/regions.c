#include "pool/memory/regions.h"

#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/account/view_counters.h"
#include "pool/core/mapping_table.h"
#include "pool/core/unlocked.h"
#include "pool/memory/idle_list.h"
#include "pool/order/capture.h"
#include "pool/order/streams.h"

#include <inttypes.h>
#include <stdlib.h>

uint64_t th_room_under_limit(const th_pool *pool) {
    const uint64_t held = th_current(pool, TH_COMMITTED) + pool->memory.promised;
    return th_less(pool->options.limit, held);
}

static tally_status give_back(th_pool *pool, const th_region *region) {
    th_count_memory_call(pool);
    return region->is_segment
               ? TH_UNLOCKED_BEFORE_CAPTURE(
                     pool, th_driver_free(pool->driver, region->handle, region->span.size))
               : th_driver_unreserve(pool->driver, region->handle, region->span.size);
}

static tally_status take(th_pool *pool, th_region *region) {
    const uint64_t size = region->span.size;
    th_count_memory_call(pool);
    if (!region->is_segment)
        return th_driver_reserve(pool->driver, size, &region->handle);
    pool->memory.promised += size;
    const tally_status status =
        TH_UNLOCKED(pool, th_driver_allocate(pool->driver, size, &region->handle));
    pool->memory.promised -= size;
    return status;
}

/* Blocks behind a handle still need names that no other block in the process has. No processor
 * maps these addresses. */
static uint64_t invent_address(uint64_t size) {
    static _Atomic uint64_t next = UINT64_C(1) << 61;
    return atomic_fetch_add(&next, th_round_up(size, TH_MAX_ALIGNMENT));
}

static tally_status ask_driver(th_pool *pool, th_region *region) {
    th_span *span = &region->span;
    TH_TRY(take(pool, region));
    span->address =
        th_has_flag(pool, TALLY_BACKEND_HANDLES) ? invent_address(span->size) : region->handle;
    if (span->address == 0 || span->address % pool->alignment != 0) {
        (void)give_back(pool, region);
        return th_fail(TALLY_ERROR_DRIVER,
                       "%s returned the address 0x%" PRIx64
                       ", which is null or not a multiple of its alignment, %" PRIu64,
                       pool->driver->name, span->address, pool->alignment);
    }
    return TALLY_OK;
}

static void join_lane(th_region *region) {
    th_lane *lane = region->arena->lane;
    th_list_append(&lane->regions, &region->in_lane);
    lane->region_count++;
}

static void leave_lane(th_region *region) {
    th_lane *lane = region->arena->lane;
    th_list_remove(&lane->regions, &region->in_lane);
    lane->region_count--;
}

static tally_status open_region(th_pool *pool, th_arena *arena, uint64_t size, bool is_segment) {
    TH_TRY(th_records_reserve(&pool->blocks, sizeof(th_block), 1));
    const uint64_t host_pages = th_is_host(pool) ? size / pool->driver->page : 0;
    th_region *region = calloc(1, sizeof *region + host_pages * sizeof(th_host_page));
    if (region == NULL)
        return th_fail_host_memory();
    *region = (th_region){.order.rank = is_segment ? 0 : th_next_search(pool),
                          .arena = arena,
                          .span.size = size,
                          .edge.region = region,
                          .is_segment = is_segment,
                          .generation = pool->account.generation};
    /* The region's first record is held here, since other threads take spares while the lock is
     * dropped. */
    void *record = th_records_take(&pool->blocks);
    const tally_status status = ask_driver(pool, region);
    th_records_give(&pool->blocks, record);
    if (status != TALLY_OK) {
        free(region);
        return status;
    }
    region->mappings = th_mapping_table_for(region->span);
    th_block *block = th_ring_open(&arena->index, &pool->blocks, &region->edge, region->span);
    if (is_segment) {
        block->free.ready = size;
        region->backed_end = th_span_end(&region->span);
        th_book_committed(pool, arena->size_class, size);
        th_count_segment(pool, arena->size_class, true);
    } else {
        arena->reserved += size;
    }
    th_list_append(&pool->memory.regions, &region->link);
    join_lane(region);
    TH_EMIT(region, pool, region, true);
    return TALLY_OK;
}

tally_status th_region_reserve(th_pool *pool, th_arena *arena, uint64_t size) {
    return open_region(pool, arena, size, false);
}

tally_status th_segment_allocate(th_pool *pool, th_arena *arena, uint64_t size) {
    if (size > th_room_under_limit(pool))
        return TALLY_ERROR_OUT_OF_MEMORY;
    th_change change;
    th_change_begin(pool, &change);
    const tally_status status = open_region(pool, arena, size, true);
    th_change_end(pool, &change);
    return status;
}

static void forget(th_pool *pool, th_region *region) {
    th_records_give(&pool->blocks, region->edge.after);
    th_list_remove(&pool->memory.regions, &region->link);
    leave_lane(region);
    th_mapping_table_destroy(&region->mappings);
    free(region);
}

tally_status th_region_unreserve(th_pool *pool, th_region *region) {
    /* Tools must hear of the region's end while its addresses are still ours. */
    TH_EMIT(region, pool, region, false);
    const tally_status status = give_back(pool, region);
    if (status != TALLY_OK) {
        TH_EMIT(region, pool, region, true);
        return status;
    }
    region->arena->reserved -= region->span.size;
    th_index_remove(&region->arena->index, region->edge.after);
    forget(pool, region);
    return TALLY_OK;
}

void th_segment_set_leaving(th_pool *pool, th_region *region, bool is_leaving) {
    th_block *block = region->edge.after;
    TH_EMIT(region, pool, region, !is_leaving);
    region->is_leaving = is_leaving;
    block->state = is_leaving ? TH_BLOCK_CLAIMED : TH_BLOCK_FREE;
    if (is_leaving)
        th_index_remove(&region->arena->index, block);
    else
        th_index_insert(&region->arena->index, block);
}

tally_status th_segment_free(th_pool *pool, th_region *region) {
    const th_size_class size_class = region->arena->size_class;
    TH_TRY(give_back(pool, region));
    th_book_released(pool, size_class, region->span.size, region->generation);
    th_count_segment(pool, size_class, false);
    forget(pool, region);
    return TALLY_OK;
}

void th_region_move(th_region *region, th_arena *arena) {
    th_arena *former = region->arena;
    for (th_block *block = region->edge.after; block != &region->edge; block = block->after) {
        if (block->state == TH_BLOCK_FREE) {
            th_index_remove(&former->index, block);
            th_index_insert(&arena->index, block);
        }
    }
    TH_MAPPINGS_EACH(mapping, region, region->span) {
        th_idle_list_remove(mapping);
        mapping->extent->open_mappings -= arena->lane->is_closed;
    }
    const uint64_t reserved = region->is_segment ? 0 : region->span.size;
    former->reserved -= reserved;
    arena->reserved += reserved;
    leave_lane(region);
    region->arena = arena;
    join_lane(region);
}

void th_memory_after_fork(th_pool *pool) {
    pool->memory.promised = 0;
    pool->memory.reopenings = 0;
}
