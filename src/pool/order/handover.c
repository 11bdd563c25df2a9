#include "pool/order/handover.h"

#include "pool/order/capture.h"
#include "pool/order/fences.h"
#include "pool/order/streams.h"

th_handover th_handover_begin(th_pool *pool, const th_arena *to, bool may_follow) {
    return (th_handover){pool, to, may_follow && to != NULL, th_next_search(pool)};
}

static bool is_ordered_already(const th_handover *self, const th_arena *from, uint64_t stamp) {
    const th_arena *to = self->to;
    const bool is_successor = to != NULL && from->lane->is_closed &&
                              to->lane == from->lane->stream->own_lane &&
                              to->size_class == from->size_class;
    return to == from || is_successor || th_is_finished(self->pool, from->lane, stamp) ||
           (to != NULL && to->lane->stream == th_deciding_stream(self->pool, from->lane));
}

tally_status th_handover_allows(const th_handover *self, const th_arena *from, uint64_t stamp,
                                bool *is_allowed) {
    th_stream *earlier = th_deciding_stream(self->pool, from->lane);
    *is_allowed = is_ordered_already(self, from, stamp);
    if (!*is_allowed && earlier->busy_in != self->serial) {
        TH_TRY(th_stream_poll(self->pool, earlier, stamp));
        *is_allowed = earlier->done >= stamp;
        earlier->busy_in = *is_allowed ? 0 : self->serial;
    }
    return *is_allowed || !self->may_follow
               ? TALLY_OK
               : th_stream_can_follow(self->pool, self->to->lane->stream, earlier, stamp,
                                      is_allowed);
}

tally_status th_handover_order(const th_handover *self, const th_arena *from, uint64_t stamp) {
    return is_ordered_already(self, from, stamp)
               ? TALLY_OK
               : th_stream_follow(self->pool, self->to->lane->stream, from->lane->stream, stamp);
}

/* A stream that records at each free may be gone, so it is asked only through the events it has. */
static uint64_t reachable(const th_pool *pool, const th_stream *stream, uint64_t clock) {
    const th_fence *newest = TH_LIST_ITEM(th_fence, stream->fences.last);
    return th_records_at_free(pool, stream) ? th_min(clock, newest != NULL ? newest->clock : 0)
                                            : clock;
}

/* For a backend that cannot wait for the whole device. The fresh stamp forces fresh events. */
static tally_status await_known_streams(th_pool *pool, bool *is_done) {
    const uint64_t clock = th_min(th_clock_tick(pool), pool->order.submitted);
    for (th_link *link = pool->order.streams.first; link != NULL && *is_done; link = link->next) {
        th_stream *stream = TH_LIST_ITEM(th_stream, link);
        const uint64_t goal = reachable(pool, stream, clock);
        TH_TRY(th_stream_await(pool, stream, goal));
        *is_done = stream->done >= goal;
    }
    *is_done &= !th_is_capturing(pool);
    const tally_status status =
        *is_done ? TH_UNLOCKED_BEFORE_CAPTURE(pool, th_driver_await(pool->driver, NULL)) : TALLY_OK;
    *is_done &= status == TALLY_OK;
    return status == TALLY_ERROR_IN_USE ? TALLY_OK : status; /* the default stream is capturing */
}

tally_status th_handover_await(th_pool *pool, th_stream *stream, uint64_t clock) {
    if (stream->state != TH_STREAM_DEVICE)
        return th_stream_await(pool, stream, clock);
    if (stream->done >= clock || th_is_capturing(pool))
        return TALLY_OK;
    /* Only the device's record advances, since a stream that uses our blocks may be another
     * device's. */
    const uint64_t covered = th_clock_submitted(pool);
    bool is_done = true;
    TH_TRY(pool->driver->table.synchronize_device != NULL
               ? TH_UNLOCKED_BEFORE_CAPTURE(pool, th_driver_synchronize(pool->driver))
               : await_known_streams(pool, &is_done));
    stream->done = is_done ? th_max(stream->done, covered) : stream->done;
    return TALLY_OK;
}

tally_status th_known_streams_have_passed(th_pool *pool, uint64_t clock, bool *have) {
    *have = true;
    TH_LIST_EACH(th_stream, stream, &pool->order.streams) {
        const uint64_t goal = reachable(pool, stream, clock);
        TH_TRY(th_stream_poll(pool, stream, goal));
        *have &= stream->done >= goal;
    }
    return TALLY_OK;
}
