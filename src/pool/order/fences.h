/* What the pool knows of each stream's progress.
 *
 * A free only stamps its block with the pool's clock. An event is recorded later, when somebody
 * needs to know that the work up to that stamp has finished. A capture or a host queue puts all of
 * this off, so callers look at stream->done afterwards. */
#ifndef TH_POOL_ORDER_FENCES_H
#define TH_POOL_ORDER_FENCES_H

#include "pool/core/state.h"

static inline bool th_records_at_free(const th_pool *pool, const th_stream *stream) {
    return pool->options.record_at_free || stream->thread != 0;
}

/* Makes sure that an event follows the work up to `clock`. */
tally_status th_stream_fence(th_pool *pool, th_stream *stream, uint64_t clock);
/* The same, even while some other stream is capturing. */
tally_status th_stream_fence_now(th_pool *pool, th_stream *stream, uint64_t clock);
/* Brings stream->done as near to `clock` as it gets without waiting. */
tally_status th_stream_poll(th_pool *pool, th_stream *stream, uint64_t clock);
/* Drops the lock, and blocks the host until stream->done reaches `clock`. */
tally_status th_stream_await(th_pool *pool, th_stream *stream, uint64_t clock);

/* Whether the device can order later work of `stream` after that of `earlier` up to `clock`. */
tally_status th_stream_can_follow(th_pool *pool, const th_stream *stream, th_stream *earlier,
                                  uint64_t clock, bool *can);
/* Makes `stream` wait on the device for that work, which th_stream_can_follow has allowed. */
tally_status th_stream_follow(th_pool *pool, const th_stream *stream, const th_stream *earlier,
                              uint64_t clock);
/* With record_at_free, a handle may have belonged to a destroyed stream whose work still runs. This
 * orders the stream after that work. It drops the lock if the backend has no device-side wait. */
tally_status th_stream_catch_up(th_pool *pool, tally_stream handle);

/* Returns all of a stream's events to the pool's spares. */
void th_stream_forget(th_pool *pool, th_stream *stream);
tally_status th_fences_destroy_spares(th_pool *pool);

#endif
