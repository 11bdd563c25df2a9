/* What the pool knows of each stream's progress.
 *
 * A free only stamps its block with the pool's clock. An event is recorded later, when somebody
 * needs to know that the work up to that stamp has finished. A capture or a host queue puts all of
 * this off, so callers look at stream->done afterwards. */
#ifndef TH_POOL_ORDER_FENCES_H
#define TH_POOL_ORDER_FENCES_H

#include "pool/core/state.h"

/* Where handles may be recycled unannounced, orders the stream after its handle's former owners. */
tally_status th_stream_catch_up(th_pool *pool, th_stream *stream);
/* The same, even while some other stream is capturing. */
tally_status th_stream_fence_now(th_pool *pool, th_stream *stream, uint64_t clock);
/* Makes sure that an event follows the work up to `clock`. */
tally_status th_stream_fence(th_pool *pool, th_stream *stream, uint64_t clock);
/* Brings stream->done as near to `clock` as it gets without waiting. */
tally_status th_stream_poll(th_pool *pool, th_stream *stream, uint64_t clock);
/* Blocks the host until stream->done reaches `clock`. */
tally_status th_stream_await(th_pool *pool, th_stream *stream, uint64_t clock);
/* Orders later work of `stream` after the work of `earlier` up to `clock`, on the device if the
 * backend can. Gives TALLY_ERROR_OUT_OF_MEMORY if that cannot be done now. */
tally_status th_stream_follow(th_pool *pool, th_stream *stream, th_stream *earlier, uint64_t clock);
/* Takes back all of a stream's events. */
void th_stream_forget(th_pool *pool, th_stream *stream);
tally_status th_fences_destroy_spares(th_pool *pool);

static inline bool th_records_at_free(const th_pool *pool, const th_stream *stream) {
    return pool->options.record_at_free || stream->thread != 0;
}

/* One or the other, as wait_mode allows. */
static inline tally_status th_stream_reach(th_pool *pool, th_stream *stream, uint64_t clock,
                                           th_wait_mode wait_mode) {
    return wait_mode == TH_WAIT ? th_stream_await(pool, stream, clock)
                                : th_stream_poll(pool, stream, clock);
}

#endif
