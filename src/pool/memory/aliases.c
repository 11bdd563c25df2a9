#include "pool/memory/aliases.h"

#include "pool/account/emit.h"
#include "pool/memory/extents.h"
#include "pool/order/capture.h"
#include "pool/order/fences.h"
#include "pool/order/streams.h"

/* Leaves the mapping in place if its work has not finished. */
tally_status th_alias_try_to_unmap(th_pool *pool, th_mapping *mapping, th_wait_mode wait_mode,
                                   bool *is_gone) {
    th_stream *stream = th_region_stream(mapping->region);
    TH_TRY(th_stream_reach(pool, stream, mapping->used_at, wait_mode));
    *is_gone = stream->done >= mapping->used_at && !th_is_capturing(pool);
    return *is_gone ? th_mapping_remove(pool, mapping) : TALLY_OK;
}

static size_t page_of(const th_pool *pool, const th_region *region, uint64_t address) {
    return (address - region->span.address) / pool->driver->page;
}

unsigned th_conflicts_at(const th_pool *pool, const th_region *region, uint64_t address) {
    const size_t page = page_of(pool, region, address);
    return page < region->conflicts.capacity ? region->conflicts.items[page] : 0;
}

tally_status th_count_conflict(const th_pool *pool, const th_mapping *mapping) {
    th_region *region = mapping->region;
    const size_t end = page_of(pool, region, th_span_end(&mapping->span));
    TH_TRY(TH_ARRAY_RESERVE(&region->conflicts, end));
    for (size_t page = page_of(pool, region, mapping->span.address); page < end; page++) {
        region->conflicts.items[page] =
            (uint8_t)th_min(region->conflicts.items[page] + 1U, UINT8_MAX);
    }
    return TALLY_OK;
}

/* The stamp carries the old mapping's work along, even if no block comes to use the mapping. */
tally_status th_alias_pass(th_pool *pool, th_mapping *mapping) {
    const th_mapping *old = mapping->extent->active_mapping;
    const th_stream *earlier = th_region_stream(old->region);
    th_stream *stream = th_region_stream(mapping->region);
    if (earlier->done < old->used_at) {
        const uint64_t stamp = stream == earlier ? old->used_at : th_clock_tick(pool);
        TH_TRY(th_records_at_free(pool, stream) ? th_stream_fence_now(pool, stream, stamp)
                                                : TALLY_OK);
        mapping->used_at = th_max(mapping->used_at, stamp);
    }
    TH_EMIT(mapping, pool, TALLY_EVENT_SPARE, mapping->extent->active_mapping);
    mapping->extent->active_mapping = mapping;
    TH_EMIT(mapping, pool, TALLY_EVENT_RESUME, mapping);
    return TALLY_OK;
}

void th_alias_join(th_block *block) {
    TH_SPANS_EACH(th_mapping, mapping, &block->region->mappings, th_block_span(block)) {
        if (mapping->counts_users) {
            mapping->users++;
            block->flags |= TH_BLOCK_ON_ALIAS;
        }
    }
}

uint64_t th_alias_leave(const th_block *block, uint64_t freed_at) {
    uint64_t ready = block->size;
    TH_SPANS_EACH(th_mapping, mapping, &block->region->mappings, th_block_span(block)) {
        if (!mapping->counts_users) {
            continue;
        }
        mapping->users--;
        mapping->used_at = th_max(mapping->used_at, freed_at);
        const th_list *aliases = &mapping->extent->mappings;
        mapping->counts_users = mapping->users > 0 || aliases->first != aliases->last;
        if (mapping->counts_users) {
            ready = th_min(ready, th_max(mapping->span.address, block->address) - block->address);
        }
    }
    return ready;
}

tally_status th_alias_drop_spare_addresses(th_pool *pool, th_region *region,
                                           th_wait_mode wait_mode) {
    for (size_t position = region->mappings.count; position-- > 0;) {
        th_mapping *mapping = (th_mapping *)region->mappings.items[position];
        bool is_gone = false;
        if (mapping->extent->active_mapping != mapping) {
            TH_TRY(th_alias_try_to_unmap(pool, mapping, wait_mode, &is_gone));
        }
    }
    return TALLY_OK;
}
