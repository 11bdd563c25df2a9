#include "pool/serve/miss.h"

#include "base/oom.h"
#include "pool/account/books.h"
#include "pool/account/emit.h"
#include "pool/account/view_counters.h"
#include "pool/cache/blocks.h"
#include "pool/cache/lanes.h"
#include "pool/cache/pending.h"
#include "pool/cache/workspace.h"
#include "pool/core/unlocked.h"
#include "pool/order/fences.h"
#include "pool/order/host_queue.h"
#include "pool/order/streams.h"
#include "pool/reclaim/cache_limit.h"
#include "pool/serve/fit.h"
#include "pool/serve/host.h"
#include "pool/serve/oom.h"
#include "pool/serve/precedence.h"
#include "pool/serve/private_lanes.h"
#include "pool/serve/remedies.h"
#include "pool/serve/request.h"
#include "pool/serve/routes.h"

static void let_go_of_lane(th_request *request) {
    if (request->arena != NULL)
        request->arena->lane->requests--;
}

/* Anything may have changed since the last attempt, so each starts from the stream's handle. */
static tally_status prepare(th_pool *pool, th_request *request, tally_stream stream) {
    /* A forked child could borrow without a driver call, but the memory is still its parent's. */
    if (pool->driver->is_lost)
        return th_fail_forked(pool->driver->name);
    th_lane *lane = NULL;
    th_give_way(pool, request);
    TH_TRY(request->private_pool != 0
               ? th_private_pool_prepare(pool, request->private_pool, TH_SKIP_BUSY)
               : TALLY_OK);
    TH_TRY(th_stream_catch_up(pool, stream));
    TH_TRY(request->private_pool != 0
               ? th_private_lane_open(pool, request->private_pool, stream, &lane)
               : th_lane_open(pool, stream, &lane));
    let_go_of_lane(request);
    lane->requests++;
    request->size = th_block_size_for(pool, request->requested);
    request->arena = &lane->arenas[th_class_of(request->size)];
    request->shortfall = 0;
    request->lacks_addresses = request->has_too_many_aliases = request->has_counted_all_idle =
        false;
    return TALLY_OK;
}

/* Whether the request fails even with an empty cache. The remedies are then not worth their
 * cost. */
static bool is_hopeless(const th_pool *pool, const th_request *request) {
    return request->size > pool->device_total ||
           th_current(pool, TH_ALLOCATED) + request->size >
               th_max(pool->options.limit, th_current(pool, TH_COMMITTED));
}

static tally_status try_remedies(th_pool *pool, th_request *request, tally_stream stream,
                                 th_block **block) {
    th_remedies tried = {0};
    tally_status status = TALLY_ERROR_OUT_OF_MEMORY;
    for (bool retries = true; retries && status == TALLY_ERROR_OUT_OF_MEMORY;) {
        TH_TRY(prepare(pool, request, stream));
        if (request->address == 0 && is_hopeless(pool, request)) {
            th_workspaces_drop(pool, (th_selection){0});
            request->met_pressure = true;
        }
        if (request->address == 0 && is_hopeless(pool, request))
            break;
        status = request->address != 0 ? th_request_place_at(pool, request, block)
                                       : th_request_place(pool, request, block);
        if (status == TALLY_ERROR_OUT_OF_MEMORY)
            status = th_apply_remedy(pool, request, &tried, block, &retries);
        else if (status == TALLY_ERROR_DRIVER && th_host_avoid_stranger(pool, request))
            status = TALLY_ERROR_OUT_OF_MEMORY;
    }
    return status;
}

static tally_status obtain(th_pool *pool, th_request *request, tally_stream stream,
                           th_block **block) {
    enum { MOST_ROUNDS = 3 };
    tally_status status = TALLY_ERROR_OUT_OF_MEMORY;
    bool was_contended = true;
    for (int round = 0; round < MOST_ROUNDS && was_contended && status == TALLY_ERROR_OUT_OF_MEMORY;
         round++) {
        const int64_t allocations = th_books_total(&pool->account.books, TH_ALLOCS);
        if (round > 0)
            th_precedence_take(pool, request);
        status = try_remedies(pool, request, stream, block);
        if (round > 0)
            th_precedence_drop(pool, request);
        was_contended = status == TALLY_ERROR_OUT_OF_MEMORY &&
                        (th_books_total(&pool->account.books, TH_ALLOCS) != allocations ||
                         pool->calls_outside > 0);
    }
    return status;
}

typedef struct outside_help {
    bool drained, asked_caller;
    unsigned pool_rounds;
    tally_oom best; /* the most room that the callback has been shown */
} outside_help;

/* A callback that claims success and frees nothing must not be called for ever. */
static bool made_progress(tally_oom *best, const tally_oom *oom) {
    const bool is_better = oom->allocated_bytes < best->allocated_bytes ||
                           oom->device_free_bytes > best->device_free_bytes ||
                           oom->limit_bytes > best->limit_bytes;
    if (oom->allocated_bytes < best->allocated_bytes)
        best->allocated_bytes = oom->allocated_bytes;
    if (oom->device_free_bytes > best->device_free_bytes)
        best->device_free_bytes = oom->device_free_bytes;
    if (oom->limit_bytes > best->limit_bytes)
        best->limit_bytes = oom->limit_bytes;
    return is_better;
}

static bool ask_caller(tally_pressure_callback callback, void *context, outside_help *help,
                       const tally_oom *oom) {
    static _Thread_local bool is_in_callback;
    if (callback == NULL || is_in_callback ||
        (help->asked_caller && !made_progress(&help->best, oom)))
        return false;
    if (!help->asked_caller) {
        help->asked_caller = true;
        help->best = *oom;
    }
    is_in_callback = true;
    const bool freed = th_run_pressure_callback(callback, context, oom);
    is_in_callback = false;
    help->pool_rounds = 0; /* what it freed may sit in another pool's cache */
    help->drained = false;
    return freed;
}

/* The first round takes what other pools have idle, the second has them wait for the shortfall, and
 * the third for all that they can give. */
static bool ask_pools(th_pool *pool, uint64_t shortfall, outside_help *help) {
    const uint64_t awaited[] = {0, shortfall, UINT64_MAX};
    while (help->pool_rounds < TH_COUNT(awaited))
        if (pool->owner.relieve(pool->owner.context, pool, awaited[help->pool_rounds++]))
            return true;
    return false;
}

/* Drops the lock meanwhile. True if another try is worthwhile. */
static bool ask_outside(th_pool *pool, const th_request *request, outside_help *help,
                        const tally_oom *oom) {
    const tally_pressure_callback callback = pool->api.pressure_callback;
    void *context = pool->api.pressure_context;
    const bool pools_may_help =
        oom->verdict != TALLY_OOM_OVER_LIMIT && (uint64_t)oom->request_bytes <= pool->device_total;
    th_pool_unlock_for_callback(pool);
    const bool helped = (pools_may_help && ask_pools(pool, th_max(request->shortfall, 1), help)) ||
                        ask_caller(callback, context, help, oom);
    th_pool_lock_after_callback(pool);
    return helped;
}

static bool stop_asking_callback(th_request *request) {
    const bool was_in_the_way = request->is_past_capacity;
    request->may_ask_callback = request->is_past_capacity = false;
    return was_in_the_way;
}

static TH_COLD tally_status handle_pressure(th_pool *pool, th_request *request, tally_stream stream,
                                            th_block **block) {
    outside_help help = {0};
    tally_status status = TALLY_ERROR_OUT_OF_MEMORY;
    while (status == TALLY_ERROR_OUT_OF_MEMORY) {
        bool has_drained = false;
        TH_TRY(help.drained ? TALLY_OK : th_host_queue_drain(pool, &has_drained));
        help.drained |= has_drained;
        TH_TRY(th_pending_collect(pool));
        tally_oom oom;
        th_request_explain(pool, request, &oom);
        if (!has_drained && !ask_outside(pool, request, &help, &oom) &&
            !stop_asking_callback(request)) {
            TH_BOOK_COUNT(pool, ooms, 1);
            TH_EMIT(oom, pool, stream, &oom);
            (void)th_fail_oom(pool->owner.device_name, &oom);
            break;
        }
        status = obtain(pool, request, stream, block);
    }
    return status;
}

/* The host may write to a new block of such a pool at once. So the block belongs to the host's
 * lane, and the request's stream is declared as a user. */
static tally_status prepare_host_use(th_pool *pool, tally_stream handle, th_stream **user) {
    if (!th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS))
        return TALLY_OK;
    TH_TRY(th_stream_open(pool, handle, user));
    (*user)->references++; /* a trim may run while the lock is dropped */
    return TALLY_OK;
}

static tally_status find_block(th_pool *pool, th_request *request, tally_stream stream,
                               th_block **block) {
    const tally_status status = obtain(pool, request, stream, block);
    return status == TALLY_ERROR_OUT_OF_MEMORY && request->arena != NULL
               ? handle_pressure(pool, request, stream, block)
               : status;
}

static tally_status serve(th_pool *pool, th_request *request, tally_stream stream,
                          th_block **block) {
    const uint64_t calls_before = pool->memory.memory_calls;
    const uint64_t pending_before = th_current(pool, TH_PENDING);
    request->alignment = th_max(request->alignment, pool->alignment);
    request->may_ask_callback = pool->api.pressure_callback != NULL;
    th_refresh_capacity(pool);
    th_stream *user = NULL;
    TH_TRY(prepare_host_use(pool, stream, &user));
    const tally_status status = find_block(pool, request, stream, block);
    TH_BOOK_COUNT(pool, retries, request->met_pressure);
    if (user != NULL)
        user->references--;
    TH_TRY(status);
    if (user != NULL)
        th_use_add(pool, *block, user);
    if (th_records_at_free(pool, th_region_stream((*block)->region)))
        (*block)->flags |= TH_BLOCK_RECORDS_EVENT;
    if (request->is_workspace)
        (*block)->flags |= TH_BLOCK_IS_WORKSPACE;
    th_block_hand_out(pool, request->arena->column, *block, request->requested,
                      th_is_own_block(pool, *block));
    th_count_handed_out(pool, *block);
    th_cache_limit_after_alloc(pool, th_current(pool, TH_PENDING) < pending_before);
    TH_BOOK_COUNT(pool, misses, pool->memory.memory_calls != calls_before);
    if (th_is_host(pool))
        th_host_after_miss(pool, *block, pool->memory.memory_calls != calls_before);
    return TALLY_OK;
}

tally_status th_request_serve(th_pool *pool, th_request *request, tally_stream stream,
                              th_block **block) {
    const tally_status status = serve(pool, request, stream, block);
    let_go_of_lane(request);
    return status;
}

tally_status th_pool_serve(th_pool *pool, uint64_t requested, uint64_t alignment,
                           tally_stream stream, void **pointer) {
    th_request request = {.requested = requested, .alignment = alignment};
    th_route_take(pool, &request);
    th_block *block = NULL;

    tally_status status = th_check_not_in_callout();
    if (status == TALLY_OK)
        status = th_request_serve(pool, &request, stream, &block);
    if (status == TALLY_OK)
        *pointer = th_pointer_to(block->address);
    return th_pool_unlock(pool, status);
}
