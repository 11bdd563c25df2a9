/* The lanes that hold the blocks of each stream. */
#ifndef TH_POOL_CACHE_LANES_H
#define TH_POOL_CACHE_LANES_H

#include "pool/order/streams.h"

/* Adds an empty lane, which is public if `private_pool` is NULL. */
tally_status th_lane_add(th_pool *pool, th_stream *stream, th_private_pool *private_pool,
                         th_lane **lane);
void th_lane_make_public(th_pool *pool, th_lane *lane);
/* Gives the public lanes in turn, so that a search which cannot afford them all goes on where the
 * last one ended. There is at least one. */
th_lane *th_next_public_lane(th_pool *pool);
/* The next search starts at this public lane. */
void th_lane_put_first(th_pool *pool, th_lane *lane);
/* The lane to which the stream's requests go now. */
tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane);
/* Moves all of an arena's addresses to its stream's closed lane. They cannot be unmapped without a
 * wait, but their aliases then stand in nobody's way. No request has claimed a block there. */
tally_status th_arena_start_afresh(th_pool *pool, th_arena *arena);
/* Lets the arenas that have given up aliases use them again. */
void th_lanes_resume_aliases(th_pool *pool);

/* Drops lanes that have no region, streams that nothing refers to, and unused events. */
tally_status th_streams_prune(th_pool *pool);
/* Swaps each stream's lanes after virtual_memory has changed. A stream keeps one for reservations
 * and one for segments. */
void th_lanes_switch(th_pool *pool);
/* In a forked child, keeps new requests out of the pages that it shares with its parent. */
void th_streams_inherit(th_pool *pool);

/* The warm path serves this stream with no look-up. */
TH_INLINE void th_set_recent_stream(th_pool *pool, const th_stream *stream) {
    pool->cache.recent_arenas[TH_SMALL] = &stream->warm_lane->arenas[TH_SMALL];
    pool->cache.recent_arenas[TH_LARGE] = &stream->warm_lane->arenas[TH_LARGE];
    pool->cache.recent_handle = stream->entry.key;
}

/* Makes a stream the recent one, if the warm path may serve it. */
TH_INLINE bool th_switch_to_warm_stream(th_pool *pool, uint64_t handle) {
    const th_stream *stream = th_stream_look_up(pool, handle);
    if (stream == NULL || stream->warm_lane == NULL || stream->warm_in != pool->cache.epoch)
        return false;
    th_set_recent_stream(pool, stream);
    return true;
}

/* Sends each stream's next request to the miss path, which chooses its lane anew. */
static inline void th_forget_warm_lanes(th_pool *pool) {
    pool->cache.recent_arenas[TH_SMALL] = pool->cache.recent_arenas[TH_LARGE] = NULL;
    pool->cache.epoch++;
}

/* Between a `change` of +1 and its -1, no request is served by the warm path. */
static inline void th_bypass_warm_path(th_pool *pool, int change) {
    pool->cache.bypasses += (uint64_t)change;
    th_forget_warm_lanes(pool);
}

#endif
