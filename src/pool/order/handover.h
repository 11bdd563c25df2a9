/* May freed memory change its arena, lose an address or go back to the driver?
 *
 * Callers that declare their uses leave only the lane's own stream to wait for. A framework's
 * programs may still use a freed block on any stream, and order its own stream after that use only
 * later. So there, memory stays in its arena until the whole device has passed the free. */
#ifndef TH_POOL_ORDER_HANDOVER_H
#define TH_POOL_ORDER_HANDOVER_H

#include "pool/core/state.h"

static inline bool th_has_undeclared_uses(const th_pool *pool) {
    return pool->options.undeclared_uses && !pool->options.trust_declarations &&
           th_driver_has_events(pool->driver);
}

/* The stream whose progress decides for the lane's memory. It may stand for the whole device. */
static inline th_stream *th_deciding_stream(th_pool *pool, const th_lane *lane) {
    return th_has_undeclared_uses(pool) ? &pool->order.whole_device : lane->stream;
}

/* Whether the lane's work up to `stamp` is known to be done. It asks no driver. */
static inline bool th_is_finished(th_pool *pool, const th_lane *lane, uint64_t stamp) {
    return th_deciding_stream(pool, lane)->done >= stamp;
}

/* One search for memory, under one hold of the lock. It polls no busy stream twice. */
typedef struct th_handover {
    th_pool *pool;
    const th_arena *to; /* NULL if the memory is to lose its address, or its lane its stream */
    bool may_follow;    /* the device may be told to make `to` wait */
    uint64_t serial;
} th_handover;

th_handover th_handover_begin(th_pool *pool, const th_arena *to, bool may_follow);
/* Decides for memory of `from` whose last use has this stamp. It never waits. */
tally_status th_handover_allows(const th_handover *self, const th_arena *from, uint64_t stamp,
                                bool *is_allowed);
/* Orders the new owner after the memory's last use. th_handover_allows has said yes. */
tally_status th_handover_order(const th_handover *self, const th_arena *from, uint64_t stamp);

/* Drops the lock, and waits until a deciding stream or a user of pending blocks reaches `clock`. */
tally_status th_handover_await(th_pool *pool, th_stream *stream, uint64_t clock);
/* Whether all streams that the pool knows have passed `clock`. A wait for the whole device is then
 * likely to be short. */
tally_status th_known_streams_have_passed(th_pool *pool, uint64_t clock, bool *have);

static inline th_wait_mode th_allowed_wait_mode(const th_pool *pool) {
    return pool->options.host_wait        ? TH_WAIT
           : th_has_undeclared_uses(pool) ? TH_WAIT_IF_IDLE
                                          : TH_SKIP_BUSY;
}

#endif
