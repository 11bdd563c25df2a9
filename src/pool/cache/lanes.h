/* The lanes that hold the blocks of each stream. */
#ifndef TH_POOL_CACHE_LANES_H
#define TH_POOL_CACHE_LANES_H

#include "pool/order/streams.h"

tally_status th_lane_add(th_pool *pool, th_stream *stream, th_lane **lane);
/* The lane to which the stream's requests go now. */
tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane);
/* Moves all of an arena's addresses to a new, closed lane. They cannot be unmapped without a wait,
 * but their aliases then stand in nobody's way. No request has claimed a block there. */
tally_status th_arena_start_afresh(th_pool *pool, th_arena *arena);

/* Drops lanes that have no region, streams that nothing refers to, and unused events. */
tally_status th_streams_prune(th_pool *pool);
/* After a change between reservations and segments. Each stream keeps a lane for either. */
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
    if (stream == NULL || stream->warm_lane == NULL || stream->warm_in != pool->cache.epoch) {
        return false;
    }
    th_set_recent_stream(pool, stream);
    return true;
}

/* Each stream's next request then opens its lane anew. */
static inline void th_forget_warm_lanes(th_pool *pool) {
    pool->cache.recent_arenas[TH_SMALL] = pool->cache.recent_arenas[TH_LARGE] = NULL;
    pool->cache.epoch++;
}

/* Between a +1 and its -1, every request passes the warm path by. */
static inline void th_bypass_warm_path(th_pool *pool, int change) {
    pool->cache.bypasses += (uint64_t)change;
    th_forget_warm_lanes(pool);
}

#endif
