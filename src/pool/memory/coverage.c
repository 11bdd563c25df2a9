#include "pool/memory/coverage.h"

static bool is_usable(const th_mapping *mapping) {
    return mapping->is_accessible && mapping->extent->active_mapping == mapping;
}

static uint64_t leading_bytes(const th_region *region, th_span range, bool accepts_aliases) {
    if (region->is_segment) {
        return range.size;
    }
    uint64_t reached = range.address;
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, range) {
        if (mapping->span.address > reached || !is_usable(mapping) ||
            (mapping->counts_users && !accepts_aliases)) {
            break;
        }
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
    if (end > start && end - start > longest->size) {
        *longest = (th_span){start, end - start};
    }
}

th_span th_longest_backed(const th_block *block) {
    const th_span whole = th_block_span(block);
    if (block->free.ready == block->size) {
        return whole;
    }
    th_span longest = {0};
    uint64_t start = 0;
    uint64_t end = 0;
    TH_SPANS_EACH(th_mapping, mapping, &block->region->mappings, whole) {
        if (is_usable(mapping)) {
            start = mapping->span.address == end ? start : mapping->span.address;
            end = th_span_end(&mapping->span);
            keep_longer(&longest, th_max(start, whole.address), th_min(end, th_span_end(&whole)));
        }
    }
    return longest;
}

th_span th_longest_unobstructed(const th_block *block) {
    const th_span whole = th_block_span(block);
    th_span longest = {0};
    uint64_t start = whole.address;
    TH_SPANS_EACH(th_mapping, mapping, &block->region->mappings, whole) {
        if (mapping->extent->active_mapping != mapping) {
            keep_longer(&longest, start, mapping->span.address);
            start = th_span_end(&mapping->span);
        }
    }
    keep_longer(&longest, start, th_span_end(&whole));
    return longest;
}
