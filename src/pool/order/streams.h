/* The pool's clock, and its records of streams. */
#ifndef TH_POOL_ORDER_STREAMS_H
#define TH_POOL_ORDER_STREAMS_H

#include "pool/core/state.h"

/* A number that no other thread has had or will have. Never 0. */
uint64_t th_thread_serial(void);
/* The handle through which this thread reaches the stream's work. */
tally_stream th_stream_handle(const th_stream *stream);
/* NULL if the pool has no record of the stream. */
th_stream *th_stream_find(const th_pool *pool, tally_stream handle);
/* The same for a handle that is not a per-thread one, and has been masked. */
TH_INLINE th_stream *th_stream_look_up(const th_pool *pool, uint64_t handle) {
    return (th_stream *)*th_lookup_slot(&pool->order.open_streams, handle);
}

/* Takes a stream out of the look-up. Its record stays while anything refers to it. */
void th_stream_close(th_pool *pool, th_stream *stream, th_stream_state state);
void th_streams_drop_unused(th_pool *pool);
tally_status th_stream_open(th_pool *pool, tally_stream handle, th_stream **stream);
tally_status th_stream_open_host(th_pool *pool, th_stream **host);

/* A new stamp, later than all others. */
TH_INLINE uint64_t th_clock_tick(th_pool *pool) {
    TH_ASSERT_LOCKED(pool);
    return ++pool->order.clock;
}

/* The latest stamp that an event or a wait which begins now can vouch for. */
static inline uint64_t th_clock_submitted(const th_pool *pool) {
    return th_min(pool->order.clock, pool->order.submitted);
}

/* For a new pool. */
tally_status th_order_init(th_pool *pool);

/* A number that no earlier search has had, with which a search marks the records that it meets. */
static inline uint64_t th_next_search(th_pool *pool) {
    return ++pool->order.searches;
}

#endif
