#include "pool/serve/back.h"

#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"
#include "pool/memory/extents.h"
#include "pool/reclaim/release.h"
#include "pool/serve/request.h"
#include "pool/serve/stitch.h"
#include "pool/serve/takeover.h"

#define CACHE_ALWAYS_ALLOWED (64 * TH_MIB)

#define LARGE_EXTENT (64 * TH_MIB)

enum { EXTENTS_PER_HEAP = 128, EXTENTS_PER_CAPACITY = 1536, MOST_EXTENTS = 16384 };

/* Growth is preferred to stitching within one part in this many of the high water. */
enum { SLACK = 100 };

uint64_t th_high_water(const th_pool *pool, const th_request *request) {
    const uint64_t in_use = th_current(pool, TH_ALLOCATED) + th_current(pool, TH_PENDING);
    return th_max(th_books_high_water(&pool->account.books), in_use + request->size);
}

/* Without this, a program whose sizes keep rising would keep a range of each size for ever. */
tally_status th_shed_before_growth(th_pool *pool, const th_request *request, uint64_t growth) {
    const uint64_t allowed = th_max(2 * th_high_water(pool, request), CACHE_ALWAYS_ALLOWED);
    const uint64_t grown = th_current(pool, TH_COMMITTED) + growth;
    return grown > allowed ? th_idle_release(pool, NULL, grown - allowed, TH_SKIP_BUSY) : TALLY_OK;
}

tally_status th_release_for(th_pool *pool, th_request *request, uint64_t wanted) {
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    request->met_pressure = true;
    TH_TRY(th_idle_release(pool, NULL, wanted, request->wait_mode));
    return th_current(pool, TH_COMMITTED) < committed ? TALLY_OK : TALLY_ERROR_OUT_OF_MEMORY;
}

/* Large extents need fewer driver calls, and small ones strand less memory beside a live block.
 * What is stranded counts against the heap for efficiency, and against the device for fitting. */
static uint64_t extent_limit(const th_pool *pool, const th_request *request) {
    const uint64_t page = pool->driver->page;
    const uint64_t heap = th_high_water(pool, request);
    const uint64_t capacity = th_min(pool->device_total, pool->options.limit);
    const uint64_t share = th_min(heap / EXTENTS_PER_HEAP, capacity / EXTENTS_PER_CAPACITY);
    const uint64_t limit = th_min(share, th_max(LARGE_EXTENT, heap / MOST_EXTENTS));
    return th_max(th_round_down(limit, page), page);
}

static th_extent *find_unmapped(const th_pool *pool, th_size_class size_class, uint64_t most) {
    TH_LIST_EACH(th_extent, extent, &pool->memory.unmapped_extents) {
        if (extent->size_class == size_class && extent->generation == pool->account.generation &&
            extent->size <= most) {
            return extent;
        }
    }
    return NULL;
}

/* At the top of a large heap, growing a little ahead spares many small requests an extent each. */
static uint64_t next_extent_size(const th_pool *pool, const th_region *region, th_span gap,
                                 uint64_t largest) {
    const uint64_t needed = th_min(gap.size, largest);
    if (pool->reclaim.under_pressure || th_span_end(&gap) <= region->backed_end) {
        return needed;
    }
    const uint64_t in_class = th_column_current(region->arena->column, TH_COMMITTED);
    const uint64_t ahead = th_min(th_min(largest / 4, in_class / EXTENTS_PER_HEAP),
                                  th_span_end(&region->span) - gap.address);
    return th_max(needed, th_round_down(ahead, pool->driver->page));
}

/* Maps new extents until the gap is full, or the device is. */
static tally_status grow_into(th_pool *pool, const th_request *request, th_region *region,
                              th_span *gap) {
    const th_size_class size_class = region->arena->size_class;
    const uint64_t largest = extent_limit(pool, request);
    while (gap->size > 0) {
        th_extent *extent = find_unmapped(pool, size_class, gap->size);
        if (extent == NULL) {
            const uint64_t size = next_extent_size(pool, region, *gap, largest);
            TH_TRY(th_extent_create(pool, size_class, size, &extent));
        }
        TH_TRY(th_mapping_add(pool, region, gap->address, extent));
        gap->address += extent->size;
        gap->size -= th_min(gap->size, extent->size);
    }
    return TALLY_OK;
}

static tally_status fill_gap(th_pool *pool, th_request *request, th_region *region, th_span gap) {
    const uint64_t high_water = th_high_water(pool, request);
    if (th_current(pool, TH_COMMITTED) + gap.size > high_water + high_water / SLACK) {
        TH_TRY(th_stitch(pool, request, region, &gap, false));
    }
    TH_TRY(gap.size > 0 ? th_shed_before_growth(pool, request, gap.size) : TALLY_OK);
    uint64_t lowest = th_current(pool, TH_COMMITTED) + gap.size;
    tally_status status = grow_into(pool, request, region, &gap);
    if (status == TALLY_ERROR_OUT_OF_MEMORY) {
        request->met_pressure = true;
        th_mark_under_pressure(pool);
        TH_TRY(th_stitch(pool, request, region, &gap, true));
        status = gap.size > 0 ? status : TALLY_OK;
    }
    /* A driver may create an extent and then have no room to map it. Giving back only that extent
     * is no progress, so each round must lower what the pool would hold with the gap filled. */
    while (status == TALLY_ERROR_OUT_OF_MEMORY) {
        const uint64_t unmapped =
            th_max(th_current(pool, TH_COMMITTED) + gap.size, lowest) - lowest;
        TH_TRY(th_release_for(pool, request, gap.size + unmapped));
        if (th_current(pool, TH_COMMITTED) + gap.size >= lowest) {
            return TALLY_ERROR_OUT_OF_MEMORY;
        }
        lowest = th_current(pool, TH_COMMITTED) + gap.size;
        status = grow_into(pool, request, region, &gap);
    }
    return status;
}

static tally_status fill_gaps(th_pool *pool, th_request *request, const th_block *block) {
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
    return th_mappings_open(pool, region, th_block_span(block), false);
}

tally_status th_back_block(th_pool *pool, th_request *request, th_block *block) {
    TH_TRY(th_alias_take(pool, request, block));
    if (!th_is_backed(block->region, th_block_span(block))) {
        TH_TRY(fill_gaps(pool, request, block));
    }
    th_alias_join(block);
    return TALLY_OK;
}
