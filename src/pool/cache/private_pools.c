#include "pool/cache/private_pools.h"

#include "pool/cache/lanes.h"
#include "pool/order/capture.h"
#include "pool/order/fences.h"
#include "pool/order/handover.h"
#include "pool/order/streams.h"

#include <inttypes.h>
#include <stdlib.h>

tally_status th_private_pool_find(const th_pool *pool, tally_private_pool id,
                                  th_private_pool **found) {
    th_private_pool *private_pool =
        (th_private_pool *)*th_lookup_slot(&pool->cache.private_pools, id);
    if (private_pool != NULL && private_pool->released_at == 0) {
        *found = private_pool;
        return TALLY_OK;
    }
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                   "private pool %" PRIu64 " is not this allocator's, or has been released", id);
}

tally_status th_private_pool_create(th_pool *pool, tally_private_pool *id) {
    static _Atomic uint64_t last_id;
    if (id == NULL)
        return th_fail_null("pool");
    if (th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS))
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s has no private pools", pool->driver->name);
    TH_TRY(th_lookup_reserve(&pool->cache.private_pools));
    th_private_pool *created = malloc(sizeof *created);
    if (created == NULL)
        return th_fail_host_memory();
    *created = (th_private_pool){.id = atomic_fetch_add(&last_id, 1) + 1, .references = 1};
    created->entry.key = created->id;
    th_lookup_insert(&pool->cache.private_pools, &created->entry);
    th_list_append(&pool->cache.held_pools, &created->link);
    *id = created->id;
    return TALLY_OK;
}

/* A graph's launches come after the frees that were captured, so the old stamps prove nothing. */
static void make_public(th_pool *pool, th_lane *lane) {
    const bool has_waited = lane->private_pool->released_at != 0;
    th_lane_make_public(pool, lane);
    /* With record_at_free the stream may be gone, and the caller has waited. */
    if (has_waited || pool->options.record_at_free)
        return;
    lane->launches_end = th_clock_tick(pool);
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++)
        TH_INDEX_EACH(block, &lane->arenas[size_class].index, 1)
            block->free.freed_at = pool->order.clock;
}

/* Frees a private pool that has left the lists of held and released ones. Its lanes become
 * public. */
static void end(th_pool *pool, th_private_pool *private_pool) {
    TH_LIST_EACH_BY(th_lane, in_group, lane, &private_pool->lanes)
        make_public(pool, lane);
    th_lookup_remove_entry(&pool->cache.private_pools, &private_pool->entry);
    free(private_pool);
}

/* A launch that is queued on one stream also touches the memory of those that joined its capture,
 * so a pool of several streams stays private until all of them are done. */
static void end_if_unused(th_pool *pool, th_private_pool *private_pool) {
    if (private_pool->references > 0 || private_pool->entered > 0)
        return;
    th_list_remove(&pool->cache.held_pools, &private_pool->link);
    if (private_pool->lanes.first != private_pool->lanes.last && !pool->options.record_at_free) {
        private_pool->released_at = th_clock_tick(pool);
        th_list_append(&pool->cache.released_pools, &private_pool->link);
    } else {
        end(pool, private_pool);
    }
}

static tally_status end_if_done(th_pool *pool, th_private_pool *released) {
    const th_handover handover = th_handover_begin(pool, NULL, false);
    bool is_done = true;
    TH_LIST_EACH_BY(th_lane, in_group, lane, &released->lanes) {
        bool is_allowed = false;
        TH_TRY(th_handover_allows(&handover, &lane->arenas[TH_SMALL], released->released_at,
                                  &is_allowed));
        is_done &= is_allowed;
    }
    if (is_done) {
        th_list_remove(&pool->cache.released_pools, &released->link);
        end(pool, released);
    }
    return TALLY_OK;
}

tally_status th_private_pools_collect(th_pool *pool) {
    TH_LIST_EACH(th_private_pool, released, &pool->cache.released_pools)
        TH_TRY(end_if_done(pool, released));
    return TALLY_OK;
}

tally_status th_private_pool_add_reference(th_pool *pool, tally_private_pool id, int64_t change) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    if (private_pool->references == 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "private pool %" PRIu64 " has been released",
                       id);
    }
    private_pool->references += (uint64_t)change;
    end_if_unused(pool, private_pool);
    return TALLY_OK;
}

tally_status th_private_pool_open_lane(th_pool *pool, th_private_pool *private_pool,
                                       th_stream *stream, th_lane **found) {
    TH_LIST_EACH_BY(th_lane, in_group, lane, &private_pool->lanes) {
        if (lane->stream == stream && lane->is_virtual == th_uses_virtual_memory(pool)) {
            *found = lane;
            return TALLY_OK;
        }
    }
    return th_lane_add(pool, stream, private_pool, found);
}

tally_status th_private_pool_leave(th_pool *pool, tally_stream handle) {
    th_stream *stream = th_stream_find(pool, handle);
    if (stream == NULL || stream->entered_lane == NULL)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "stream %p is not in a private pool", handle);
    th_private_pool *private_pool = stream->entered_lane->private_pool;
    th_count_capture(-(int)stream->is_capturing);
    stream->is_capturing = false;
    stream->entered_lane = NULL;
    th_forget_warm_lanes(pool);
    private_pool->entered--;
    end_if_unused(pool, private_pool);
    /* Frees could record no event during the capture, so one is recorded now. */
    if (th_records_at_free(pool, stream))
        (void)th_stream_fence_now(pool, stream, pool->order.clock);
    return TALLY_OK;
}
