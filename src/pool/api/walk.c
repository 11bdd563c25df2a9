/* Shows a caller every piece of memory that has an address. */
#include "pool/api/enter.h"
#include "pool/cache/private_pools.h"
#include "pool/core/mapping_table.h"

#include <tallyheap/heap.h>

typedef struct walk {
    tally_piece_visitor callback;
    void *context;
    tally_piece piece; /* the one shown last */
} walk;

static void show(walk *self, uint32_t state, th_span span, uint64_t requested) {
    tally_piece *piece = &self->piece;
    piece->flags &= ~(uint32_t)TALLY_PIECE_STARTS_RUN;
    piece->flags |= span.address != piece->address + piece->size ? TALLY_PIECE_STARTS_RUN : 0;
    piece->state = state;
    piece->address = span.address;
    piece->size = span.size;
    piece->requested = requested;
    th_callout_begin("a walk");
    self->callback(self->context, piece);
    th_callout_end();
}

static void show_cached(walk *self, th_span whole, th_span backed) {
    const uint64_t start = th_max(whole.address, backed.address);
    const uint64_t end = th_min(th_span_end(&whole), th_span_end(&backed));
    if (end > start)
        show(self, TALLY_PIECE_CACHED, (th_span){start, end - start}, 0);
}

static void show_free(walk *self, const th_block *block) {
    const th_span whole = th_block_span(block);
    th_span backed = block->region->is_segment ? whole : (th_span){0};
    TH_MAPPINGS_EACH(mapping, block->region, whole) {
        if (th_is_spare(mapping))
            continue;
        if (mapping->span.address != th_span_end(&backed)) {
            show_cached(self, whole, backed);
            backed = (th_span){mapping->span.address, 0};
        }
        backed.size += mapping->span.size;
    }
    show_cached(self, whole, backed);
}

static void show_region(walk *self, const th_region *region) {
    const th_lane *lane = region->arena->lane;
    self->piece = (tally_piece){
        .struct_size = sizeof(tally_piece),
        .flags = (region->is_segment ? TALLY_PIECE_IN_SEGMENT : 0) |
                 (region->arena->size_class == TH_SMALL ? TALLY_PIECE_AMONG_SMALL : 0),
        .stream = lane->stream->handle,
        .private_pool = th_private_pool_of(lane)};
    for (const th_block *block = region->edge.after; block != &region->edge; block = block->after) {
        if (block->state == TH_BLOCK_FREE || block->state == TH_BLOCK_CLAIMED) {
            show_free(self, block);
        } else {
            show(self, block->state == TH_BLOCK_LIVE ? TALLY_PIECE_LIVE : TALLY_PIECE_PENDING,
                 th_block_span(block), block->used.requested);
        }
    }
}

static tally_status show_all(const th_pool *pool, tally_private_pool id, walk *self) {
    th_private_pool *only = NULL;
    TH_TRY(id != 0 ? th_private_pool_find(pool, id, &only) : TALLY_OK);
    TH_LIST_EACH(th_region, region, &pool->memory.regions)
        if (only == NULL || region->arena->lane->private_pool == only)
            show_region(self, region);
    return TALLY_OK;
}

tally_status tally_heap_walk(tally_allocator *allocator, tally_private_pool private_pool,
                             tally_piece_visitor callback, void *context) {
    if (callback == NULL)
        return th_fail_null("callback");
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    walk self = {.callback = callback, .context = context};
    return th_pool_unlock(pool, show_all(pool, private_pool, &self));
}
