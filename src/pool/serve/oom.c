#include "pool/serve/oom.h"

#include "pool/memory/coverage.h"
#include "pool/memory/idle.h"
#include "pool/order/handover.h"
#include "pool/serve/request.h"

uint64_t th_largest_free(const th_pool *pool) {
    uint64_t largest = 0;
    TH_LIST_EACH(th_lane, lane, &pool->cache.lanes) {
        for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++)
            TH_INDEX_EACH(block, &lane->arenas[size_class].index, largest + 1)
                largest = th_max(largest, th_longest_backed(block).size);
    }
    return largest;
}

/* The idle memory whose stream has not finished with it. */
static uint64_t blocked_bytes(th_pool *pool) {
    uint64_t blocked = 0;
    if (th_idle_collect(pool, (th_selection){0}, TH_OLDEST_FIRST) == TALLY_OK) {
        for (size_t i = 0; i < pool->memory.idle.count; i++) {
            const th_idle *idle = &pool->memory.idle.items[i];
            const bool is_busy =
                !th_is_finished(pool, idle->block->region->arena->lane, idle->freed_at);
            blocked += is_busy ? idle->span.size : 0;
        }
    }
    return blocked;
}

static int64_t judge(th_pool *pool, const th_request *request, int64_t device_free) {
    const uint64_t size = request->size;
    const uint64_t page = pool->driver->page;
    const uint64_t limit = pool->options.limit;
    const uint64_t committed = th_current(pool, TH_COMMITTED);
    const uint64_t under_limit = th_round_down(th_less(limit, committed), page);
    /* A device that does not say what is free has just refused, unless the limit came first. */
    const uint64_t on_device =
        device_free != TALLY_UNSET
            ? th_round_down((uint64_t)device_free, page)
            : (under_limit < size || request->lacks_addresses ? under_limit : 0);
    const uint64_t room = th_min(th_min(under_limit, on_device), TH_MAX_SIZE);
    const uint64_t cached = th_current(pool, TH_CACHED);
    const uint64_t pending = th_current(pool, TH_PENDING);
    const uint64_t needed = th_current(pool, TH_ALLOCATED) + size;
    if (request->lacks_addresses && size <= room + cached + pending)
        return TALLY_OOM_NO_ADDRESSES;
    if (size <= room) {
        /* Extents have run out, or else the driver refused what its own figure promised. */
        return th_driver_is_out_of_segments(pool->driver) ? TALLY_OOM_FRAGMENTED
                                                          : TALLY_OOM_HELD_OUTSIDE;
    }
    if (size <= room + cached + pending) {
        const uint64_t waiting = pending + blocked_bytes(pool);
        const bool waits = size > room + cached || (waiting > 0 && size <= room + waiting);
        return waits ? TALLY_OOM_PENDING : TALLY_OOM_FRAGMENTED;
    }
    if (needed > th_round_down(limit, page) && limit <= pool->device_total)
        return TALLY_OOM_OVER_LIMIT;
    return pool->device_total != TH_NO_BOUND && needed <= th_round_down(pool->device_total, page)
               ? TALLY_OOM_HELD_OUTSIDE
               : TALLY_OOM_FULL;
}

/* A job that sets a new peak within a twentieth of its room would soon have failed anyway. Its
 * verdict is "full", even if a few pieces, or the driver's context, would have covered this
 * request. */
static int64_t judge_again(const th_pool *pool, const th_request *request, int64_t verdict) {
    const uint64_t room = th_min(pool->options.limit, pool->device_total);
    const uint64_t needed = th_current(pool, TH_ALLOCATED) + request->size;
    if ((verdict != TALLY_OOM_FRAGMENTED && verdict != TALLY_OOM_HELD_OUTSIDE) ||
        needed <= th_books_high_water(&pool->account.books) || needed <= room - room / 20)
        return verdict;
    return room < pool->device_total ? TALLY_OOM_OVER_LIMIT : TALLY_OOM_FULL;
}

void th_request_explain(th_pool *pool, const th_request *request, tally_oom *oom) {
    const uint64_t limit = pool->options.limit;
    *oom = (tally_oom){.struct_size = sizeof *oom,
                       .request_bytes = (int64_t)request->requested,
                       .allocated_bytes = (int64_t)th_current(pool, TH_ALLOCATED),
                       .pending_bytes = (int64_t)th_current(pool, TH_PENDING),
                       .cached_bytes = (int64_t)th_current(pool, TH_CACHED),
                       .committed_bytes = (int64_t)th_current(pool, TH_COMMITTED),
                       .largest_free_bytes = (int64_t)th_largest_free(pool),
                       .limit_bytes = limit != TH_NO_BOUND ? (int64_t)limit : TALLY_UNSET};
    th_driver_memory_info(pool->driver, &oom->device_free_bytes, &oom->device_total_bytes);
    oom->verdict = judge_again(pool, request, judge(pool, request, oom->device_free_bytes));
}
