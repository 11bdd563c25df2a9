#include "pool/memory/regions.h"

#include "pool/account/committed.h"
#include "pool/account/emit.h"
#include "pool/account/view_counters.h"

#include <inttypes.h>
#include <stdlib.h>

/* Address space costs nothing, but a process has only so much of it for all of its streams. */
#define SMALL_RESERVATION (4 * TH_GIB)

#define DEFAULT_RESERVATION (256 * TH_GIB)

#define LARGEST_RESERVATION (1024 * TH_GIB)

tally_status th_check_limit(const th_pool *pool, uint64_t size) {
    return th_current(pool, TH_COMMITTED) + size <= pool->options.limit ? TALLY_OK
                                                                        : TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status give_back(th_pool *pool, const th_region *region) {
    if (!region->is_segment) {
        return TH_MEMORY_CALL(pool, unreserve, region->handle, region->span.size);
    }
    pool->memory.memory_calls++;
    return th_driver_free(pool->driver, region->handle, region->span.size);
}

static tally_status allocate(th_pool *pool, th_region *region) {
    pool->memory.memory_calls++;
    return th_driver_allocate(pool->driver, region->span.size, &region->handle);
}

/* Blocks behind a handle still need names that no other block in the process has. No processor
 * maps these addresses. */
static uint64_t invent_address(uint64_t size) {
    static _Atomic uint64_t next = UINT64_C(1) << 61;
    return atomic_fetch_add(&next, th_round_up(size, TH_MAX_ALIGNMENT));
}

static tally_status ask_driver(th_pool *pool, th_region *region) {
    th_span *span = &region->span;
    TH_TRY(region->is_segment ? allocate(pool, region)
                              : TH_MEMORY_CALL(pool, reserve, span->size, &region->handle));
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

static tally_status open_region(th_pool *pool, th_arena *arena, uint64_t size, bool is_segment) {
    /* One record for the region, and two for the cuts that follow. */
    TH_TRY(th_records_reserve(&pool->blocks, sizeof(th_block), 3));
    th_region *region = calloc(1, sizeof *region);
    if (region == NULL) {
        return th_fail_host_memory();
    }
    *region = (th_region){.arena = arena,
                          .span.size = size,
                          .edge.region = region,
                          .is_segment = is_segment,
                          .generation = pool->account.generation};
    const tally_status status = ask_driver(pool, region);
    if (status != TALLY_OK) {
        free(region);
        return status;
    }
    th_block *block = th_ring_open(&arena->index, &pool->blocks, &region->edge, region->span);
    if (is_segment) {
        block->free.ready = size;
        region->backed_end = th_span_end(&region->span);
        th_book_committed(pool, arena->size_class, size);
        th_count_segment(pool, arena->size_class, true);
    }
    th_list_append(&pool->memory.regions, &region->link);
    arena->lane->region_count++;
    TH_EMIT(region, pool, region, true);
    return TALLY_OK;
}

/* Twice the device, since holes take addresses and no memory. */
static uint64_t preferred_reservation(const th_pool *pool, const th_arena *arena) {
    const uint64_t size = pool->device_total == TH_NO_BOUND
                              ? DEFAULT_RESERVATION
                              : 2 * th_min(pool->device_total, LARGEST_RESERVATION / 2);
    return arena->size_class == TH_SMALL ? th_min(size, SMALL_RESERVATION) : size;
}

tally_status th_region_reserve(th_pool *pool, th_arena *arena, uint64_t least) {
    const uint64_t page = pool->driver->page;
    least = th_round_up(least, page);
    for (uint64_t size = preferred_reservation(pool, arena);; size /= 2) {
        /* Just under a round figure: at one, an empty arena would change bins with each call. */
        const uint64_t asked = th_max(th_round_down(th_max(size, 1) - 1, page), least);
        const tally_status status = open_region(pool, arena, asked, false);
        if (status != TALLY_ERROR_OUT_OF_MEMORY || asked == least) {
            return status;
        }
    }
}

tally_status th_segment_allocate(th_pool *pool, th_arena *arena, uint64_t size) {
    TH_TRY(th_check_limit(pool, size));
    return open_region(pool, arena, size, true);
}

tally_status th_region_close(th_pool *pool, th_region *region) {
    /* Tools must hear of it while the addresses are still ours. */
    TH_EMIT(region, pool, region, false);
    const tally_status status = give_back(pool, region);
    if (status != TALLY_OK) {
        TH_EMIT(region, pool, region, true);
        return status;
    }
    th_arena *arena = region->arena;
    if (region->is_segment) {
        th_book_released(pool, arena->size_class, region->span.size, region->generation);
        th_count_segment(pool, arena->size_class, false);
    }
    th_index_remove(&arena->index, region->edge.after);
    th_records_give(&pool->blocks, region->edge.after);
    th_list_remove(&pool->memory.regions, &region->link);
    arena->lane->region_count--;
    free(region->mappings.items);
    free(region->conflicts.items);
    free(region);
    return TALLY_OK;
}

void th_region_move(th_region *region, th_arena *arena) {
    th_index_remove(&region->arena->index, region->edge.after);
    region->arena->lane->region_count--;
    region->arena = arena;
    arena->lane->region_count++;
    th_index_insert(&arena->index, region->edge.after);
}
