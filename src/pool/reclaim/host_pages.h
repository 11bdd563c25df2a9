/* Giving back idle memory on the CPU, where it has an age, and can go in parts.
 *
 * Whole extents are released. Of one that a live block shares, the idle part is only emptied: it
 * stays committed, and is no longer resident. What the system will not take back stays cached. */
#ifndef TH_POOL_RECLAIM_HOST_PAGES_H
#define TH_POOL_RECLAIM_HOST_PAGES_H

#include "backend/host/host.h"
#include "pool/core/state.h"

TH_INLINE th_host_page *th_host_page_at(th_region *region, uint64_t address) {
    return &region->host_pages[(address - region->span.address) / TH_HUGE_PAGE];
}

/* Notes the time in each page of a block that is being freed. A free block's stamp will not do,
 * since a free at one end renews it all. */
TH_INLINE void th_note_pages_freed(const th_block *block, uint32_t second) {
    const th_host_page *last = th_host_page_at(block->region, block->address + block->size - 1);
    th_host_page *page = th_host_page_at(block->region, block->address);
    do {
        page->freed_in = second;
    } while (page++ != last);
}

/* Gives back the pages that have been idle for `age` seconds by `now`. The call before was at
 * `then`. Returns how many of their bytes were resident. */
uint64_t th_release_old_pages(th_pool *pool, uint32_t then, uint32_t now, uint32_t age);

/* How much of the cache is resident and could go back. It asks the kernel about each extent. */
uint64_t th_resident_idle_bytes(th_pool *pool);
/* Gives back at least `wanted` of those resident bytes, or all of them. */
void th_release_resident_pages(th_pool *pool, uint64_t wanted);

/* A pin outlives its block, so any later block may lie on pages that must stay the same ones. */
static inline bool th_has_pins(const th_pool *pool) {
    return th_lookup_count(&pool->memory.pins) > 0;
}

/* Whether a live block's pages may be dropped just before its free: nobody else reads them, and the
 * free cannot fail. */
static inline bool th_may_empty(const th_pool *pool, const th_block *block) {
    return (block->flags & ~TH_BLOCK_TAGGED) == 0 &&
           block->region->arena->lane->private_pool == NULL && !th_has_pins(pool);
}

void th_empty_block(const th_block *block);
/* Notes that the pages which start in a block are no longer resident. */
void th_note_pages_dropped(const th_block *block);

#endif
