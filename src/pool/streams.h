/* The pool's records of streams, and the lanes that hold their blocks. */
#ifndef TH_POOL_STREAMS_H
#define TH_POOL_STREAMS_H

#include "pool/state.h"

/* NULL if the pool has no record of the stream. */
th_stream *th_stream_find(const th_pool *pool, tally_stream handle);
tally_status th_stream_open(th_pool *pool, tally_stream handle, th_stream **stream);
/* The lane to which the stream's requests go now. */
tally_status th_lane_open(th_pool *pool, tally_stream handle, th_lane **lane);
tally_status th_lane_add(th_pool *pool, th_stream *stream, th_lane **lane);

/* Drops lanes that have no region, streams that nothing refers to, and unused events. */
tally_status th_streams_prune(th_pool *pool);
/* In a forked child, keeps new requests out of the pages that it shares with its parent. */
void th_streams_inherit(th_pool *pool);

#endif
