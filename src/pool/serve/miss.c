#include "pool/serve/miss.h"

#include "base/oom.h"
#include "pool/account/books.h"
#include "pool/account/emit.h"
#include "pool/account/view_counters.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/private_pools.h"
#include "pool/cache/workspace.h"
#include "pool/order/fences.h"
#include "pool/order/host_queue.h"
#include "pool/order/streams.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/reclaim/release.h"
#include "pool/reclaim/trim.h"
#include "pool/serve/fit.h"
#include "pool/serve/oom.h"
#include "pool/serve/private_lanes.h"
#include "pool/serve/request.h"
#include "pool/serve/routes.h"

static tally_status prepare(th_pool *pool, th_request *request, tally_stream stream) {
    th_lane *lane = NULL;
    TH_TRY(request->private_pool != 0
               ? th_private_lane_open(pool, request->private_pool, stream, &lane)
               : th_lane_open(pool, stream, &lane));
    request->arena = &lane->arenas[th_class_of(request->size)];
    request->wait_mode = TH_SKIP_BUSY;
    TH_TRY(th_stream_catch_up(pool, lane->stream));
    TH_TRY(th_lookup_reserve(&pool->cache.live));
    if (th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS)) {
        TH_TRY(th_use_reserve(pool));
    }
    return th_records_reserve(&pool->blocks, sizeof(th_block), 2);
}

/* A request that nothing in the cache could help must not cost the cache. */
static bool is_hopeless(const th_pool *pool, const th_request *request) {
    return request->size > pool->device_total ||
           th_current(pool, TH_ALLOCATED) + request->size >
               th_max(pool->options.limit, th_current(pool, TH_COMMITTED));
}

static tally_status obtain(th_pool *pool, th_request *request, th_block **block) {
    if (request->address != 0) {
        return th_request_place_at(pool, request, block);
    }
    if (is_hopeless(pool, request)) {
        th_workspaces_drop(pool);
        request->met_pressure = true;
    }
    if (is_hopeless(pool, request)) {
        return TALLY_ERROR_OUT_OF_MEMORY;
    }
    tally_status status = th_request_place(pool, request, block);
    if (status == TALLY_ERROR_OUT_OF_MEMORY && pool->driver->table.stream_wait != NULL) {
        request->met_pressure = true;
        status = th_request_borrow(pool, request, true, block);
    }
    if (status == TALLY_ERROR_OUT_OF_MEMORY) {
        request->wait_mode = th_allowed_wait_mode(pool);
        TH_TRY(th_private_pools_collect(pool, request->wait_mode));
        th_workspaces_drop(pool);
        TH_TRY(th_pending_collect(pool, request->wait_mode));
        status = th_request_place(pool, request, block);
    }
    if (status == TALLY_ERROR_OUT_OF_MEMORY) {
        request->met_pressure = true;
        status = th_request_borrow(pool, request, false, block);
    }
    return status;
}

typedef struct outside_help {
    bool drained, asked_pools, asked_caller;
    tally_oom best; /* the most room that the callback has been shown */
} outside_help;

/* A callback that claims success and frees nothing must not be called for ever. */
static bool made_progress(tally_oom *best, const tally_oom *oom) {
    const bool is_better = oom->allocated_bytes < best->allocated_bytes ||
                           oom->device_free_bytes > best->device_free_bytes ||
                           oom->limit_bytes > best->limit_bytes;
    if (oom->allocated_bytes < best->allocated_bytes) {
        best->allocated_bytes = oom->allocated_bytes;
    }
    if (oom->device_free_bytes > best->device_free_bytes) {
        best->device_free_bytes = oom->device_free_bytes;
    }
    if (oom->limit_bytes > best->limit_bytes) {
        best->limit_bytes = oom->limit_bytes;
    }
    return is_better;
}

static bool ask_caller(tally_pressure_callback callback, void *context, outside_help *help,
                       const tally_oom *oom) {
    static _Thread_local bool is_in_callback;
    if (callback == NULL || is_in_callback ||
        (help->asked_caller && !made_progress(&help->best, oom))) {
        return false;
    }
    if (!help->asked_caller) {
        help->asked_caller = true;
        help->best = *oom;
    }
    is_in_callback = true;
    const bool freed = callback(context, oom) != 0;
    is_in_callback = false;
    help->asked_pools = false; /* what it freed may sit in another pool's cache */
    help->drained = false;
    return freed;
}

/* Drops the lock meanwhile. True if another try is worthwhile. */
static bool ask_outside(th_pool *pool, outside_help *help, const tally_oom *oom) {
    if (!help->drained && th_host_queue_drain(pool)) {
        help->drained = true;
        return true;
    }
    const tally_pressure_callback callback = pool->api.pressure_callback;
    void *context = pool->api.pressure_context;
    const bool pools_may_help = !help->asked_pools && oom->verdict != TALLY_OOM_OVER_LIMIT &&
                                (uint64_t)oom->request_bytes <= pool->device_total;
    help->asked_pools = true;
    th_pool_unlock_for_callback(pool);
    const bool helped = (pools_may_help && pool->owner.relieve(pool->owner.context, pool)) ||
                        ask_caller(callback, context, help, oom);
    th_pool_lock_after_callback(pool);
    return helped;
}

static TH_COLD tally_status handle_pressure(th_pool *pool, th_request *request, tally_stream stream,
                                            th_block **block) {
    outside_help help = {0};
    tally_status status = TALLY_ERROR_OUT_OF_MEMORY;
    if (request->lacks_addresses) {
        /* Only a trim closes empty regions. It may take the request's lane too. */
        TH_TRY(th_trim(pool, th_allowed_wait_mode(pool)));
        TH_TRY(prepare(pool, request, stream));
        status = obtain(pool, request, block);
    }
    while (status == TALLY_ERROR_OUT_OF_MEMORY) {
        /* The failed attempt may have mapped much of the device. */
        TH_TRY(is_hopeless(pool, request) ? th_pending_collect(pool, th_allowed_wait_mode(pool))
                                          : th_idle_release(pool, NULL, UINT64_MAX, TH_SKIP_BUSY));
        tally_oom oom;
        th_request_explain(pool, request, &oom);
        if (!ask_outside(pool, &help, &oom)) {
            TH_BOOK_COUNT(pool, ooms, 1);
            TH_EMIT(oom, pool, stream, &oom);
            (void)th_fail_oom(pool->owner.device_name, &oom);
            break;
        }
        TH_TRY(prepare(pool, request, stream));
        status = obtain(pool, request, block);
    }
    return status;
}

/* The host may write to the next owner of such a block at once, so its stream is just a user. */
static tally_status prepare_host_use(th_pool *pool, tally_stream handle, th_stream **user) {
    if (!th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS)) {
        return TALLY_OK;
    }
    TH_TRY(th_stream_open(pool, handle, user));
    (*user)->references++; /* a trim may run while the lock is dropped */
    return TALLY_OK;
}

static tally_status find_block(th_pool *pool, th_request *request, tally_stream stream,
                               th_block **block) {
    TH_TRY(prepare(pool, request, stream));
    const tally_status status = obtain(pool, request, block);
    return status == TALLY_ERROR_OUT_OF_MEMORY ? handle_pressure(pool, request, stream, block)
                                               : status;
}

tally_status th_request_serve(th_pool *pool, th_request *request, tally_stream stream,
                              th_block **block) {
    const uint64_t calls_before = pool->memory.memory_calls;
    const uint64_t pending_before = th_current(pool, TH_PENDING);
    request->size = th_block_size_for(pool, request->requested);
    request->alignment = th_max(request->alignment, pool->alignment);
    th_stream *user = NULL;
    TH_TRY(prepare_host_use(pool, stream, &user));
    const tally_status status = find_block(pool, request, stream, block);
    TH_BOOK_COUNT(pool, retries, request->met_pressure);
    if (user != NULL) {
        user->references--;
    }
    TH_TRY(status);
    if (user != NULL) {
        th_use_add(pool, *block, user);
    }
    if (th_records_at_free(pool, th_region_stream((*block)->region))) {
        (*block)->flags |= TH_BLOCK_RECORDS_EVENT;
    }
    th_block_hand_out(pool, request->arena->column, *block, request->requested);
    th_count_handed_out(pool, *block);
    TH_BOOK_COUNT(pool, misses, pool->memory.memory_calls != calls_before);
    if (th_current(pool, TH_PENDING) < pending_before) {
        (void)th_idle_restore_cache_limit(pool);
    }
    return TALLY_OK;
}

tally_status th_pool_serve(th_pool *pool, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer) {
    th_request request = {.requested = requested, .alignment = alignment};
    th_route_take(pool, &request);
    th_block *block = NULL;
    tally_status status = th_check_not_in_callout();
    if (status == TALLY_OK) {
        status = th_request_serve(pool, &request, stream, &block);
    }
    if (status == TALLY_OK) {
        *pointer = th_pointer_to(block->address);
    }
    return th_pool_unlock(pool, status);
}
