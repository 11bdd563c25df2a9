/* What the pool knows of each stream's progress.
 *
 * A free only stamps its block with the pool's clock. An event is recorded later, when somebody
 * needs to know that the work up to that stamp has finished. */
#ifndef TH_POOL_STREAMS_H
#define TH_POOL_STREAMS_H

#include "pool/state.h"

/* These find the record for a handle, or add one. */
tally_status th_stream_open(th_pool *pool, tally_stream handle, th_stream **stream);
tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane);

/* Makes sure that an event follows the work up to `clock`. */
tally_status th_stream_fence(th_pool *pool, th_stream *stream, uint64_t clock);
/* Brings stream->done as near to `clock` as it gets without waiting. */
tally_status th_stream_poll(th_pool *pool, th_stream *stream, uint64_t clock);
/* Blocks the host until stream->done reaches `clock`. */
tally_status th_stream_await(th_pool *pool, th_stream *stream, uint64_t clock);
/* Orders later work of `stream` after the work of `earlier` up to `clock`, on the device if the
 * backend can. Gives TALLY_ERROR_OUT_OF_MEMORY if that takes a host wait and none is allowed. */
tally_status th_stream_follow(th_pool *pool, th_stream *stream, th_stream *earlier, uint64_t clock);

/* Drops lanes that have no region, streams that nothing refers to, and unused events. */
tally_status th_streams_prune(th_pool *pool);
/* In a forked child, keeps new requests out of the pages that it shares with its parent. */
void th_streams_inherit(th_pool *pool);

#endif
