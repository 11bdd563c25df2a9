#include "pool/memory/coverage.h"

#include "pool/core/mapping_table.h"

static bool is_usable(const th_mapping *mapping) {
    return mapping->is_accessible && !mapping->is_leaving && !th_is_spare(mapping);
}

static uint64_t leading_bytes(const th_region *region, th_span range, bool accepts_aliases) {
    if (region->is_segment)
        return range.size;
    uint64_t reached = range.address;
    TH_MAPPINGS_EACH(mapping, region, range) {
        if (mapping->span.address > reached || !is_usable(mapping) ||
            (mapping->counts_users && !accepts_aliases))
            break;
        reached = th_span_end(&mapping->span);
    }
    return th_min(reached - range.address, range.size);
}

uint64_t th_ready_bytes(const th_region *region, th_span range) {
    return leading_bytes(region, range, false);
}

bool th_is_backed(const th_region *region, th_span range) {
    return leading_bytes(region, range, true) == range.size;
}

static void keep_longer(th_span *longest, uint64_t start, uint64_t end) {
    if (end > start && end - start > longest->size)
        *longest = (th_span){start, end - start};
}

th_span th_longest_backed(const th_block *block) {
    const th_span whole = th_block_span(block);
    if (block->free.ready == block->size)
        return whole;
    th_span longest = {0};
    uint64_t start = 0;
    uint64_t end = 0;
    TH_MAPPINGS_EACH(mapping, block->region, whole) {
        if (is_usable(mapping)) {
            start = mapping->span.address == end ? start : mapping->span.address;
            end = th_span_end(&mapping->span);
            keep_longer(&longest, th_max(start, whole.address), th_min(end, th_span_end(&whole)));
        }
    }
    return longest;
}

static th_gap gap_between(const th_pool *pool, const th_region *region, uint64_t address,
                          uint64_t range_end) {
    const uint64_t page = pool->driver->page;
    const uint64_t base = region->span.address;
    const uint64_t end = base + th_round_up(range_end - base, page);
    uint64_t at = base + th_round_down(address - base, page);
    for (const th_mapping *next = th_mapping_from(&region->mappings, at);
         at < end && !region->is_segment; next = next->after) {
        const uint64_t limit = next != NULL ? next->span.address : th_span_end(&region->span);
        if (next == NULL || limit > at)
            return (th_gap){at, th_min(limit, end) - at, limit - at};
        at = th_span_end(&next->span);
    }
    return (th_gap){0};
}

th_gap th_next_gap(const th_pool *pool, const th_block *block, uint64_t address) {
    return gap_between(pool, block->region, address, block->address + block->size);
}

th_gap th_sum_gaps(const th_pool *pool, const th_region *region, th_span range) {
    th_gap sum = {0};
    for (th_gap gap = {.address = range.address};
         (gap = gap_between(pool, region, gap.address + gap.size, th_span_end(&range))).size > 0;) {
        sum.size += gap.size;
        sum.room = th_max(sum.room, gap.room);
    }
    return sum;
}

uint64_t th_last_use(const th_region *region, th_span range, uint64_t freed_at) {
    TH_MAPPINGS_EACH(mapping, region, range)
        freed_at = th_max(freed_at, mapping->used_at);
    return freed_at;
}

th_gap th_first_gap_for(const th_pool *pool, const th_block *block, uint64_t extent_size) {
    th_gap gap = th_next_gap(pool, block, block->address);
    while (gap.size > 0 && gap.room < extent_size)
        gap = th_next_gap(pool, block, gap.address + gap.size);
    return gap;
}
