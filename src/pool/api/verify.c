#include "pool/api/verify.h"

#include "pool/account/view_counters.h"
#include "pool/core/mapping_table.h"
#include "pool/memory/aliases.h"
#include "pool/memory/coverage.h"

#include <inttypes.h>

typedef struct recount {
    uint64_t totals[TH_CLASS_COUNT][TH_QUANTITY_COUNT];
    uint64_t free_blocks;
} recount;

static tally_status expect(bool holds, uint64_t address, const char *fault) {
    return holds
               ? TALLY_OK
               : th_fail(TALLY_ERROR_CORRUPT, "corrupt heap at 0x%" PRIx64 ": %s", address, fault);
}

static tally_status expect_total(const char *name, uint64_t booked, uint64_t counted) {
    return booked == counted
               ? TALLY_OK
               : th_fail(TALLY_ERROR_CORRUPT,
                         "corrupt books: %s reads %" PRIu64 ", and the heap holds %" PRIu64, name,
                         booked, counted);
}

static tally_status check_free(const th_block *block, recount *count) {
    const uint64_t at = block->address;
    const uint64_t ready = th_ready_bytes(block->region, th_block_span(block));
    TH_TRY(expect(block->after->state != TH_BLOCK_FREE, at, "two free blocks were not merged"));
    TH_TRY(expect(*block->slot == block && block->bin == th_bin_of(block->size), at,
                  "a free block is misfiled"));
    count->free_blocks++;
    return expect(block->free.ready <= ready, at, "a free block counts on memory that it lacks");
}

static tally_status check_used(const th_pool *pool, const th_block *block, uint64_t *totals) {
    const uint64_t at = block->address;
    TH_TRY(expect(th_is_backed(block->region, th_block_span(block)), at,
                  "a block in use lacks memory"));
    if (block->state == TH_BLOCK_PENDING) {
        totals[TH_PENDING] += block->size;
        return expect(block->used.waits > 0, at, "a pending block waits for nothing");
    }
    totals[TH_BLOCKS]++;
    totals[TH_REQUESTED] += block->used.requested;
    totals[TH_ALLOCATED] += block->size;
    TH_TRY(expect(block->size == th_block_size_for(pool, block->used.requested), at,
                  "a block's size does not match its request"));
    return expect(block->state == TH_BLOCK_LIVE && th_live_block_at(pool, at) == block, at,
                  "a live block cannot be looked up");
}

static tally_status check_users(const th_region *region) {
    const th_block *first = region->edge.after;
    TH_MAPPINGS_EACH(mapping, region, region->span) {
        while (first->address + first->size <= mapping->span.address)
            first = first->after;
        uint32_t users = 0;
        for (const th_block *block = first;
             block != &region->edge && block->address < th_span_end(&mapping->span);
             block = block->after)
            users += block->state != TH_BLOCK_FREE;

        TH_TRY(expect(mapping->counts_users ? mapping->users == users : !th_has_rival(mapping),
                      mapping->span.address, "the users of a shared extent are miscounted"));
    }
    return TALLY_OK;
}

static tally_status check_blocks(const th_pool *pool, const th_region *region, recount *count) {
    uint64_t at = region->span.address;
    for (const th_block *block = region->edge.after; block != &region->edge; block = block->after) {
        TH_TRY(expect(block->address == at && block->size > 0 && block->region == region &&
                          block->after->before == block,
                      at, "blocks do not join"));
        if (block->state == TH_BLOCK_FREE) {
            TH_TRY(check_free(block, count));
        } else if (block->state != TH_BLOCK_CLAIMED) { /* a claim counts as cached */
            uint64_t *totals = count->totals[th_class_of(block->size)];
            TH_TRY(check_used(pool, block, totals));
            count->totals[region->arena->size_class][TH_COMMITTED] -= block->size;
            totals[TH_COMMITTED] += block->size;
        }
        at += block->size;
    }
    return expect(at == th_span_end(&region->span), at, "blocks do not fill their region");
}

static tally_status check_memory(const th_region *region, uint64_t *totals) {
    totals[TH_COMMITTED] += region->is_segment ? region->span.size : 0;
    uint64_t reached = region->span.address;
    TH_MAPPINGS_EACH(mapping, region, region->span) {
        const th_extent *extent = mapping->extent;
        TH_TRY(expect(mapping->span.address >= reached && mapping->span.size == extent->size &&
                          th_span_covers(region->span, mapping->span) &&
                          th_mapping_from(&region->mappings, reached) == mapping &&
                          extent->size_class == region->arena->size_class,
                      mapping->span.address, "a mapping is out of place"));
        reached = th_span_end(&mapping->span);
        totals[TH_COMMITTED] += extent->mappings.first == &mapping->link ? extent->size : 0;
    }
    return TALLY_OK;
}

static uint64_t count_indexed(const th_pool *pool) {
    uint64_t indexed = 0;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++)
            TH_INDEX_EACH(block, &lane->arenas[size_class].index, 1)
                indexed++;
    }
    return indexed;
}

static tally_status check_books(const th_pool *pool, recount *count) {
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        uint64_t *totals = count->totals[size_class];
        totals[TH_CACHED] = totals[TH_COMMITTED] - totals[TH_ALLOCATED] - totals[TH_PENDING];
    }
    for (th_quantity quantity = 0; quantity < TH_QUANTITY_COUNT; quantity++) {
        const char *name = th_quantity_name(quantity);
        const uint64_t small = count->totals[TH_SMALL][quantity];
        const uint64_t large = count->totals[TH_LARGE][quantity];
        const th_column *classes = pool->account.books.classes;
        TH_TRY(expect_total(name, th_current(pool, quantity), small + large));
        TH_TRY(expect_total(name, th_column_current(&classes[TH_SMALL], quantity), small));
        TH_TRY(expect_total(name, th_column_current(&classes[TH_LARGE], quantity), large));
    }
    TH_TRY(expect_total("the table of live blocks", th_lookup_count(&pool->cache.live),
                        th_current(pool, TH_BLOCKS)));
    return expect_total("the index of free blocks", count_indexed(pool), count->free_blocks);
}

static tally_status verify(th_pool *pool) {
    recount count = {0};
    TH_LIST_EACH(th_region, region, &pool->memory.regions) {
        TH_TRY(check_memory(region, count.totals[region->arena->size_class]));
        TH_TRY(check_blocks(pool, region, &count));
        TH_TRY(check_users(region));
    }
    TH_LIST_EACH(th_extent, extent, &pool->memory.unmapped_extents)
        count.totals[extent->size_class][TH_COMMITTED] += extent->size;
    TH_TRY(check_books(pool, &count));
    return th_view_counters_verify(pool);
}

tally_status th_pool_verify(tally_allocator *self) {
    th_pool *pool = th_pool_lock(self);
    return th_pool_unlock(pool, verify(pool));
}
