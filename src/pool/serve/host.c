#include "pool/serve/host.h"

#include "backend/host/pages.h"
#include "backend/host/zone.h"
#include "pool/account/books.h"
#include "pool/cache/lanes.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/serve/host_advice.h"

#include <stdlib.h>

tally_status th_host_pool_open(th_pool *pool) {
    if (!th_is_host(pool))
        return TALLY_OK;
    pool->serve.host = calloc(1, sizeof *pool->serve.host);
    if (pool->serve.host == NULL)
        return th_fail_host_memory();
    pool->serve.host->address_limit = th_host_address_limit();
    pool->serve.host->collisions = th_zone_collisions();
    th_set_slow_path_reason(pool, TH_SLOW_HOST, true);
    return TALLY_OK;
}

uint64_t th_cache_bound(const th_pool *pool) {
    return th_is_host(pool) ? th_min(pool->options.cache_limit,
                                     th_host_cache_bound(pool->serve.host->address_limit))
                            : pool->options.cache_limit;
}

/* Nothing announces a new limit, so it is read wherever the cache or the heap is about to grow. */
static void look_at_address_limit(th_pool *pool) {
    const uint64_t limit = th_host_address_limit();
    if (limit != pool->serve.host->address_limit) {
        pool->serve.host->address_limit = limit;
        th_cache_limit_set(pool, th_cache_bound(pool));
        th_cache_limit_apply(pool, TH_SKIP_BUSY);
    }
}

static bool has_large_cache(const th_pool *pool) {
    return th_current(pool, TH_CACHED) > TH_HOST_SMALL_CACHE;
}

static uint64_t resident_or(uint64_t guess) {
    uint64_t resident = 0;
    return th_host_resident_bytes(&resident) ? resident : guess;
}

static void note_cache(th_pool *pool) {
    struct th_host_history *history = pool->serve.host;
    history->least_cached = th_min(history->least_cached, th_current(pool, TH_CACHED));
}

/* Gives back idle pages if the process would grow too large with `fresh` more bytes. The cached
 * bytes are an upper bound on what is idle, so the kernel is asked only if they are too many. */
static void look_at_resident(th_pool *pool, uint64_t fresh) {
    struct th_host_history *history = pool->serve.host;
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    const uint64_t resident = resident_or(committed);
    /* What the rest of the program has taken since may have come after the pool's own peak. */
    const uint64_t at_peak = th_min(resident, history->outside + committed);
    history->peak = th_max(history->peak, th_less(at_peak, history->least_cached));
    history->outside = th_max(history->outside, th_less(resident, committed));
    th_host_figures process = {.resident = resident,
                               .idle = th_current(pool, TH_CACHED),
                               .fresh = fresh,
                               .peak = history->peak,
                               .cgroup_limit = th_host_cgroup_limit()};
    if (has_large_cache(pool) && th_host_excess(&process) > 0) {
        process.idle = th_resident_idle_bytes(pool);
        th_release_resident_pages(pool, th_host_excess(&process));
    }
    history->peak = th_max(history->peak, th_less(resident, process.idle));
    history->least_cached = th_current(pool, TH_CACHED);
}

/* Comes before `fresh` bytes become resident. */
static void make_room(th_pool *pool, uint64_t fresh) {
    note_cache(pool);
    if (has_large_cache(pool))
        look_at_resident(pool, fresh);
}

/* Cached pages that nobody has touched raise the resident size as new ones do. */
static void look_at_pages(th_pool *pool, const th_block *block, bool are_fresh) {
    bool may_be_untouched = false;
    for (uint64_t at = th_round_up(block->address, TH_HUGE_PAGE); at < block->address + block->size;
         at += TH_HUGE_PAGE) {
        th_host_page *page = th_host_page_at(block->region, at);
        if (are_fresh)
            page->zeroed = page->owners = 0;
        if (page->owners < TH_WATCHED_OWNERS) {
            page->owners++;
            may_be_untouched = true;
        }
    }
    th_advise_pages(pool, block, are_fresh);
    if (block->size > TH_HOST_SMALL_CACHE)
        pool->serve.host->trend = th_trend_after_request(pool->serve.host->trend, block->size);
    note_cache(pool);
    if (may_be_untouched && has_large_cache(pool))
        make_room(pool, block->size - th_host_resident_in(th_block_span(block)));
}

void th_host_look_at_pages(th_pool *pool, const th_block *block) {
    look_at_pages(pool, block, false);
}

/* The remembered peak falls with the pages that go, so that an old spike allows no large cache. */
void th_host_look_at_ages(th_pool *pool, uint32_t now) {
    struct th_host_history *history = pool->serve.host;
    if (has_large_cache(pool))
        look_at_address_limit(pool);
    look_at_resident(pool, 0);
    const uint64_t aged = th_release_old_pages(pool, history->second, now, TH_HOST_IDLE_SECONDS);
    history->peak = th_less(history->peak, aged);
    history->second = now;
}

void th_host_before_large_free(th_pool *pool, const th_block *block) {
    th_note_pages_freed(block, th_host_second());
    if (block->size <= TH_HOST_SMALL_CACHE)
        return;
    if (th_is_outgrown(&pool->serve.host->trend, block->size) && th_may_empty(pool, block))
        th_empty_block(block);
    look_at_address_limit(pool);
}

/* A cgroup refuses nothing: it kills the process once too many pages are touched. So growth is
 * refused here if the resident size would pass the limit. If only the committed size would, it is
 * refused just until the pressure callback has been asked. */
static tally_status check_cgroup(const th_pool *pool, th_request *request, uint64_t growth,
                                 uint64_t limit) {
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    if (request->may_ask_callback && committed + growth > limit) {
        request->is_past_capacity = true;
        return th_request_refuse(request, committed + growth - limit);
    }
    const uint64_t needed = limit != UINT64_MAX ? resident_or(0) + growth : 0;
    return needed > limit ? th_request_refuse(request, needed - limit) : TALLY_OK;
}

tally_status th_host_before_growth(th_pool *pool, th_request *request, uint64_t growth) {
    look_at_address_limit(pool);
    make_room(pool, growth);
    TH_TRY(check_cgroup(pool, request, growth, th_host_cgroup_limit()));
    /* Growing step by step into a failure would take the last addresses from other threads. */
    if (pool->serve.host->address_limit != UINT64_MAX && !th_host_would_map(growth)) {
        request->lacks_addresses = true;
        return th_request_refuse(request, growth);
    }
    return TALLY_OK;
}

void th_host_after_miss(th_pool *pool, const th_block *block, bool has_grown) {
    look_at_pages(pool, block, has_grown);
    th_host_watch_clock(pool);
}

/* As after a fork, the old heap serves no more requests, and goes back as it ages. */
bool th_host_avoid_stranger(th_pool *pool, const th_request *request) {
    const uint64_t collisions = th_zone_collisions();
    if (!th_is_host(pool) || request->arena->lane->private_pool != NULL ||
        collisions == pool->serve.host->collisions)
        return false;
    pool->serve.host->collisions = collisions;
    th_streams_inherit(pool);
    return true;
}
