/* Finding memory for a request: how much to ask the driver for, and what to give back first. */
#include "pool/extents.h"
#include "pool/regions.h"
#include "pool/request.h"
#include "pool/streams.h"

/* A shared segment spares the driver many calls for middling requests. */
#define SHARED_SEGMENT (20 * TH_MIB)
#define CACHE_ALWAYS_ALLOWED (64 * TH_MIB)
enum { EXTENTS_PER_HEAP = 256, LARGEST_EXTENT_PAGES = 16, MOST_EXTENTS = 16384 };

/* The most that was ever in use at once, this request included. */
static uint64_t high_water(th_pool *pool, const th_request *request) {
    const uint64_t in_use = th_current(pool, TH_ALLOCATED) + th_current(pool, TH_PENDING);
    return th_max(th_books_high_water(&pool->books), in_use + request->size);
}

/* Without this, a program whose sizes keep rising would keep a range of each size for ever. */
static tally_status shed_before_growth(th_pool *pool, const th_request *request, uint64_t growth) {
    const uint64_t allowed = th_max(2 * high_water(pool, request), CACHE_ALWAYS_ALLOWED);
    const uint64_t grown = th_current(pool, TH_COMMITTED) + growth;
    return grown > allowed ? th_idle_release(pool, grown - allowed, TH_SKIP_BUSY) : TALLY_OK;
}

/* Gives TALLY_ERROR_OUT_OF_MEMORY if nothing could be given back. */
static tally_status make_room(th_pool *pool, th_request *request, uint64_t wanted) {
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    request->met_pressure = true;
    TH_TRY(th_idle_release(pool, wanted, request->patience));
    return th_current(pool, TH_COMMITTED) < committed ? TALLY_OK : TALLY_ERROR_OUT_OF_MEMORY;
}

/* Large extents need fewer driver calls, and small ones strand less memory beside a live block. */
static uint64_t extent_limit(th_pool *pool, const th_request *request) {
    const uint64_t page = pool->driver->page;
    const uint64_t heap = high_water(pool, request);
    const uint64_t limit =
        th_max(th_min(heap / EXTENTS_PER_HEAP, LARGEST_EXTENT_PAGES * page), heap / MOST_EXTENTS);
    return th_max(th_round_down(limit, page), page);
}

static th_extent *find_loose(const th_pool *pool, th_size_class size_class, uint64_t most) {
    TH_LIST_EACH(th_extent, extent, &pool->loose_extents) {
        if (extent->size_class == size_class && extent->generation == pool->generation &&
            extent->size <= most) {
            return extent;
        }
    }
    return NULL;
}

static tally_status fill_gap(th_pool *pool, th_request *request, th_region *region, th_span gap) {
    const th_size_class size_class = region->arena->size_class;
    const uint64_t largest = extent_limit(pool, request);
    TH_TRY(shed_before_growth(pool, request, gap.size));
    while (gap.size > 0) {
        th_extent *extent = find_loose(pool, size_class, gap.size);
        if (extent == NULL) {
            const tally_status status =
                th_extent_create(pool, size_class, th_min(gap.size, largest), &extent);
            if (status == TALLY_ERROR_OUT_OF_MEMORY) {
                TH_TRY(make_room(pool, request, gap.size));
                continue;
            }
            TH_TRY(status);
        }
        TH_TRY(th_mapping_add(pool, region, gap.address, extent));
        gap.address += extent->size;
        gap.size -= extent->size;
    }
    return TALLY_OK;
}

tally_status th_back_block(th_pool *pool, th_request *request, const th_block *block) {
    th_region *region = block->region;
    const uint64_t page = pool->driver->page;
    const uint64_t base = region->span.address;
    const uint64_t end = base + th_round_up(block->address + block->size - base, page);
    for (uint64_t at = base + th_round_down(block->address - base, page); at < end;) {
        const th_span *next =
            th_spans_before(&region->mappings, th_spans_seek(&region->mappings, at), end);
        const uint64_t gap_end = next != NULL ? next->address : end;
        if (gap_end > at) {
            TH_TRY(fill_gap(pool, request, region, (th_span){at, gap_end - at}));
        }
        at = next != NULL ? th_span_end(next) : end;
    }
    return th_mappings_open(pool, region, th_block_span(block));
}

/* Takes the smallest idle segment of another stream whose work is done. */
static tally_status adopt_segment(th_pool *pool, const th_request *request, uint64_t least,
                                  bool *is_adopted) {
    th_block *best = NULL;
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (lane == request->arena->lane || lane->stream->is_inherited) {
            continue;
        }
        TH_INDEX_EACH(block, &lane->arenas[request->arena->size_class].index, least) {
            if (th_block_fills_region(block) && (best == NULL || block->size <= best->size)) {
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

tally_status th_add_segment(th_pool *pool, th_request *request, uint64_t least) {
    bool is_adopted = false;
    TH_TRY(adopt_segment(pool, request, least, &is_adopted));
    if (is_adopted) {
        return TALLY_OK;
    }
    const uint64_t exact = th_round_up(least, pool->driver->page);
    const bool shares = request->arena->size_class == TH_LARGE && least < SHARED_SEGMENT / 2;
    uint64_t size = shares ? th_round_up(SHARED_SEGMENT, pool->driver->page) : exact;
    TH_TRY(shed_before_growth(pool, request, size));
    for (;;) {
        const tally_status status = th_segment_allocate(pool, request->arena, size);
        if (status != TALLY_ERROR_OUT_OF_MEMORY) {
            return status;
        }
        if (size == exact) {
            TH_TRY(make_room(pool, request, size));
        }
        size = exact;
    }
}
