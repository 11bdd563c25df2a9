/* The extra work of a pool on the CPU. Its cache is resident memory of the process, which the rest
 * of the program cannot ask back. Allocations keep that in bounds, since a background thread would
 * not survive a fork. No call here drops the lock. */
#ifndef TH_POOL_SERVE_HOST_H
#define TH_POOL_SERVE_HOST_H

#include "backend/host/bounds.h"
#include "pool/policy/host_cache.h"
#include "pool/reclaim/host_pages.h"
#include "pool/serve/request.h"

struct th_host_history {
    uint32_t second;       /* of the latest look at the ages of idle pages */
    uint64_t least_cached; /* since the latest look at what is resident */
    uint64_t outside;      /* the most that was seen resident beyond what the pool had committed */
    uint64_t peak;         /* as in th_host_figures */
    th_host_trend trend;
    uint64_t address_limit; /* as last seen */
    uint64_t collisions;    /* in the backend's zone, as last seen */
};

/* For a new pool of any device. The caller frees pool->serve.host. */
tally_status th_host_pool_open(th_pool *pool);
/* The most that the pool may cache, by its options and the process's limits. */
uint64_t th_cache_bound(const th_pool *pool);

/* Reads the CPU's capacity again, since a container may be resized. */
static inline void th_refresh_capacity(th_pool *pool) {
    if (th_is_host(pool))
        pool->device_total = th_host_capacity();
}

/* A page's first block may leave it untouched, so its second still asks the kernel what is
 * resident. Later ones do not, which keeps a warm hit free of system calls. */
enum { TH_WATCHED_OWNERS = 2 };

void th_host_look_at_pages(th_pool *pool, const th_block *block);
void th_host_look_at_ages(th_pool *pool, uint32_t now);
void th_host_before_large_free(th_pool *pool, const th_block *block);

/* Looks at the ages of idle pages at most once a second. */
TH_INLINE void th_host_watch_clock(th_pool *pool) {
    const uint32_t now = th_host_second();
    if (TH_UNLIKELY(now != pool->serve.host->second))
        th_host_look_at_ages(pool, now);
}

/* A page is looked at by the block that has its first byte, so most small blocks look at none. */
TH_INLINE void th_host_after_alloc(th_pool *pool, const th_block *block) {
    const uint64_t last = block->address + block->size - 1;
    if (TH_UNLIKELY(last % TH_HUGE_PAGE < block->size) &&
        (block->size > TH_SMALL_LIMIT ||
         th_host_page_at(block->region, last)->owners < TH_WATCHED_OWNERS))
        th_host_look_at_pages(pool, block);
    th_host_watch_clock(pool);
}

/* A small block's pages get the time of the latest allocation, which saves reading the clock. They
 * may age a little early. */
TH_INLINE void th_host_before_free(th_pool *pool, const th_block *block) {
    if (TH_LIKELY(block->size <= TH_SMALL_LIMIT))
        th_note_pages_freed(block, pool->serve.host->second);
    else
        th_host_before_large_free(pool, block);
}

/* Gives back what should go before the pool grows, and refuses growth that has no room. */
tally_status th_host_before_growth(th_pool *pool, th_request *request, uint64_t growth);
/* As th_host_after_alloc, for a block from the miss path. */
void th_host_after_miss(th_pool *pool, const th_block *block, bool has_grown);
/* After a driver error. True if a stranger's mapping was in the way, and the next attempt will go
 * to other addresses. */
bool th_host_avoid_stranger(th_pool *pool, const th_request *request);

#endif
