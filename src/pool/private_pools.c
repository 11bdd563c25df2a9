#include "pool/private_pools.h"

#include "pool/fences.h"
#include "pool/operations.h"
#include "pool/pending.h"
#include "pool/streams.h"

#include <inttypes.h>
#include <stdlib.h>

tally_status th_private_pool_find(const th_pool *pool, tally_private_pool id,
                                  th_private_pool **found) {
    TH_LIST_EACH(th_private_pool, private_pool, &pool->private_pools) {
        if (private_pool->id == id && private_pool->released_at == 0) {
            *found = private_pool;
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                   "private pool %" PRIu64 " is not this allocator's, or has been released", id);
}

static tally_status create(th_pool *pool, tally_private_pool *id) {
    static _Atomic uint64_t last_id;
    if (id == NULL) {
        return th_fail_null("pool");
    }
    if (th_has_flag(pool, TALLY_BACKEND_HOST_ACCESS)) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s has no private pools", pool->driver->name);
    }
    th_private_pool *created = malloc(sizeof *created);
    if (created == NULL) {
        return th_fail_host_memory();
    }
    *created = (th_private_pool){.id = atomic_fetch_add(&last_id, 1) + 1, .references = 1};
    th_list_append(&pool->private_pools, &created->link);
    *id = created->id;
    return TALLY_OK;
}

/* A graph's launches come after the frees that were captured, so the old stamps prove nothing. */
static void make_public(th_pool *pool, th_lane *lane) {
    const bool has_waited = lane->private_pool->released_at != 0;
    lane->private_pool = NULL;
    /* With record_at_free the stream may be gone, and the caller has waited. */
    if (has_waited || pool->options.record_at_free) {
        return;
    }
    lane->launches_end = ++pool->clock;
    for (th_size_class size_class = 0; size_class < TH_CLASS_COUNT; size_class++) {
        TH_INDEX_EACH(block, &lane->arenas[size_class].index, 1) {
            block->free.freed_at = pool->clock;
        }
    }
}

static void end(th_pool *pool, th_private_pool *private_pool) {
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (lane->private_pool == private_pool) {
            make_public(pool, lane);
        }
    }
    th_list_remove(&pool->private_pools, &private_pool->link);
    free(private_pool);
}

/* A launch that is queued on one stream also touches the memory of those that joined its capture,
 * so a pool of several streams stays private until all of them are done. */
static void end_if_unused(th_pool *pool, th_private_pool *private_pool) {
    if (private_pool->references > 0 || private_pool->entered > 0) {
        return;
    }
    size_t streams = 0;
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        streams += lane->private_pool == private_pool;
    }
    if (streams > 1 && !pool->options.record_at_free) {
        private_pool->released_at = ++pool->clock;
    } else {
        end(pool, private_pool);
    }
}

static tally_status end_if_done(th_pool *pool, th_private_pool *released, th_patience patience) {
    bool is_done = true;
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (lane->private_pool == released) {
            TH_TRY(th_stream_reach(pool, lane->stream, released->released_at, patience));
            is_done &= lane->stream->done >= released->released_at;
        }
    }
    if (is_done) {
        end(pool, released);
    }
    return TALLY_OK;
}

tally_status th_private_pools_collect(th_pool *pool, th_patience patience) {
    TH_LIST_EACH(th_private_pool, private_pool, &pool->private_pools) {
        TH_TRY(private_pool->released_at != 0 ? end_if_done(pool, private_pool, patience)
                                              : TALLY_OK);
    }
    return TALLY_OK;
}

static tally_status add_reference(th_pool *pool, tally_private_pool id, int64_t change) {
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

static tally_status open_lane(th_pool *pool, th_private_pool *private_pool, th_stream *stream,
                              th_lane **found) {
    TH_LIST_EACH(th_lane, lane, &pool->lanes) {
        if (lane->private_pool == private_pool && lane->stream == stream) {
            *found = lane;
            return TALLY_OK;
        }
    }
    TH_TRY(th_lane_add(pool, stream, found));
    (*found)->private_pool = private_pool;
    return TALLY_OK;
}

static void prepare_first_use(th_pool *pool, th_private_pool *private_pool, th_patience patience) {
    if (!private_pool->was_entered) {
        /* A capture can only grow, so a program that captures again and again would fill the
         * device with its former graphs. What the driver will not take back stays cached. */
        (void)th_trim_released_pools(pool, patience);
        private_pool->was_entered = true;
    }
}

tally_status th_private_lane_open(th_pool *pool, tally_private_pool id, tally_stream handle,
                                  th_lane **lane) {
    th_private_pool *private_pool = NULL;
    th_stream *stream = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    prepare_first_use(pool, private_pool, TH_SKIP_BUSY);
    TH_TRY(th_stream_open(pool, handle, &stream));
    return open_lane(pool, private_pool, stream, lane);
}

static tally_status enter(th_pool *pool, tally_private_pool id, tally_stream handle,
                          uint64_t flags) {
    if ((flags & ~(uint64_t)TALLY_ENTER_TO_CAPTURE) != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "unknown flags 0x%" PRIx64, flags);
    }
    th_private_pool *private_pool = NULL;
    th_stream *stream = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    prepare_first_use(pool, private_pool, flags != 0 ? th_allowed_patience(pool) : TH_SKIP_BUSY);
    TH_TRY(th_stream_open(pool, handle, &stream));
    if (stream->entered_lane != NULL) {
        return th_fail(TALLY_ERROR_IN_USE, "stream %p is already in private pool %" PRIu64, handle,
                       stream->entered_lane->private_pool->id);
    }
    TH_TRY(th_stream_catch_up(pool, stream));
    TH_TRY(open_lane(pool, private_pool, stream, &stream->entered_lane));
    private_pool->entered++;
    stream->is_capturing = flags != 0;
    th_count_capture(stream->is_capturing);
    th_set_recent_lane(pool, NULL);
    return TALLY_OK;
}

static tally_status leave(th_pool *pool, tally_stream handle) {
    th_stream *stream = th_stream_find(pool, handle);
    if (stream == NULL || stream->entered_lane == NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "stream %p is not in a private pool", handle);
    }
    th_private_pool *private_pool = stream->entered_lane->private_pool;
    th_count_capture(-(int)stream->is_capturing);
    stream->is_capturing = false;
    stream->entered_lane = NULL;
    th_set_recent_lane(pool, NULL);
    private_pool->entered--;
    end_if_unused(pool, private_pool);
    /* This makes up for the events that frees could not record during a capture. */
    if (th_records_at_free(pool, stream)) {
        (void)th_stream_fence_now(pool, stream, pool->clock);
    }
    return TALLY_OK;
}

tally_status tally_private_pool_create(tally_allocator *allocator, tally_private_pool *pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, create(owner, pool));
}

tally_status tally_private_pool_retain(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, add_reference(owner, pool, 1));
}

tally_status tally_private_pool_release(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, add_reference(owner, pool, -1));
}

tally_status tally_private_pool_enter(tally_allocator *allocator, tally_private_pool pool,
                                      tally_stream stream, uint64_t flags) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    TH_TRY(th_pool_unlock(owner, enter(owner, pool, stream, flags)));
    if (flags != 0) {
        /* Another pool may be in the middle of a trim that began before the capture was counted. */
        th_await_holders(TH_RANK_POOL);
    }
    return TALLY_OK;
}

tally_status tally_private_pool_leave(tally_allocator *allocator, tally_stream stream) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, leave(owner, stream));
}

static tally_status lend(th_pool *pool, tally_private_pool id, bool lends) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    private_pool->lends = lends;
    return TALLY_OK;
}

tally_status tally_private_pool_set_lending(tally_allocator *allocator, tally_private_pool pool,
                                            int32_t lends) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, lend(owner, pool, lends != 0));
}

static tally_status trim(th_pool *pool, tally_private_pool id) {
    th_private_pool *private_pool = NULL;
    TH_TRY(th_private_pool_find(pool, id, &private_pool));
    TH_TRY(th_pending_collect(pool, TH_SKIP_BUSY));
    pool->trimmed = private_pool;
    const tally_status status = th_idle_release(pool, UINT64_MAX, TH_WAIT);
    pool->trimmed = NULL;
    return status;
}

tally_status tally_private_pool_trim(tally_allocator *allocator, tally_private_pool pool) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, trim(owner, pool));
}

static tally_status count_capture(th_pool *pool, int change) {
    if (change < 0 && pool->captures == 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "no capture has begun on %s",
                       pool->owner.device_name);
    }
    pool->captures += (uint64_t)change;
    th_count_capture(change);
    return TALLY_OK;
}

tally_status tally_capture_begin(tally_allocator *allocator) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, count_capture(owner, 1));
}

tally_status tally_capture_end(tally_allocator *allocator) {
    th_pool *owner = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &owner));
    return th_pool_unlock(owner, count_capture(owner, -1));
}
