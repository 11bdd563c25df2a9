/* Rules for streams and events. Most hold one stream back with a write at its end, and then look
 * from a second stream, which sees the old bytes if it was let through too early. */
#include "check/fixtures.h"

#include <time.h>

enum { OLD = 1, NEW = 2, SAMPLE = 4096 };

typedef struct race {
    tally_stream slow, fast;
    th_range data;
} race;

static race prepare_race(void) {
    th_prepare_delay();
    race made = {.data = th_part(th_make_segment(th_tested.page), 0, SAMPLE)};
    made.slow = th_make_stream();
    made.fast = th_make_stream();
    th_fill(made.fast, made.data, OLD);
    th_settle(made.fast);
    return made;
}

static void write_late(tally_stream stream, th_range data) {
    th_delay(stream);
    th_fill(stream, data, NEW);
}

static void finish_race(race r, const char *when) {
    th_expect(r.fast, r.data, NEW, when);
    th_confirm_overtaking(r.slow, r.fast);
}

static void events_complete(void) {
    void *event = th_make_event();
    for (int round = 0; round < 3; round++) {
        th_record_event(event, NULL);
        TH_CALL(event_synchronize, event);
        TH_REQUIRE(th_is_done(event), "`event_query` says not done after `event_synchronize`");
    }
}

static void synchronize_waits(void) {
    const race r = prepare_race();
    void *event = th_make_event();
    write_late(r.slow, r.data);
    th_record_event(event, r.slow);
    TH_CALL(event_synchronize, event);
    finish_race(r, "after `event_synchronize` returned");
}

static void drain_covers_every_stream(void) {
    const race r = prepare_race();
    const th_range other = th_part(r.data, SAMPLE, SAMPLE);
    void *event = th_make_event();
    th_fill(r.fast, other, OLD);
    th_settle(r.fast);
    write_late(r.slow, r.data);
    th_fill(NULL, other, NEW);
    th_drain();
    tally_stream writers[] = {NULL, r.slow};
    for (size_t i = 0; i < TH_COUNT(writers); i++) {
        TH_CALL(event_record, event, writers[i]);
        TH_CALL(event_synchronize, event);
    }
    th_expect(r.fast, other, NEW, "written on the default stream before `drain`");
    finish_race(r, "written on a stream before `drain`");
}

static void device_wait_covers_every_stream(void) {
    const race r = prepare_race();
    write_late(r.slow, r.data);
    th_drain();
    const tally_status status = th_tested.table.synchronize_device(th_tested.table.context);
    TH_REQUIRE(status == TALLY_OK, "`synchronize_device` failed: %s", tally_last_error());
    finish_race(r, "after `synchronize_device` returned");
}

/* Some devices advance only when the host waits, so "not yet" is never wrong. */
static void query_is_not_early(void) {
    enum { POLLS = 500 };
    const struct timespec moment = {.tv_nsec = 200000};
    const race r = prepare_race();
    void *event = th_make_event();
    write_late(r.slow, r.data);
    th_record_event(event, r.slow);
    for (int polls = 1; !th_is_done(event); polls++) {
        TH_REQUIRE(polls <= POLLS, "`event_query` says not done after the stream has finished");
        nanosleep(&moment, NULL);
        if (polls == POLLS) {
            th_settle(r.slow);
            TH_CALL(event_synchronize, event);
        }
    }
    finish_race(r, "after `event_query` said done");
}

static void latest_record_counts(void) {
    const race r = prepare_race();
    void *event = th_make_event();
    th_record_event(event, r.fast);
    TH_CALL(event_synchronize, event);
    write_late(r.slow, r.data);
    th_record_event(event, r.slow);
    if (!th_is_done(event))
        TH_CALL(event_synchronize, event);
    finish_race(r, "after waiting for an event's second record");
}

static void wait_orders_streams(void) {
    const race r = prepare_race();
    void *event = th_make_event();
    write_late(r.slow, r.data);
    th_record_event(event, r.slow);
    TH_CALL(stream_wait, r.fast, event);
    finish_race(r, "on a stream that was told to wait");
}

static void wait_outlives_its_event(void) {
    const race r = prepare_race();
    tally_stream idle = th_make_stream();
    void *event = NULL;
    TH_CALL(event_create, &event);
    write_late(r.slow, r.data);
    th_record_event(event, r.slow);
    TH_CALL(stream_wait, r.fast, event);
    th_record_event(event, idle);
    TH_CALL(event_destroy, event);
    finish_race(r, "behind a wait whose event was recorded again and destroyed");
}

static void default_stream_follows_threads(void) {
    race r = prepare_race();
    r.slow = th_tested.table.per_thread_stream;
    void *event = th_make_event();
    write_late(r.slow, r.data);
    th_record_event(event, NULL);
    TH_CALL(event_synchronize, event);
    finish_race(r, "written on the per-thread stream, after the default stream");
}

static void plain_streams_do_not_capture(void) {
    tally_stream streams[] = {NULL, th_can(TH_HAS_STREAM_CREATE) ? th_make_stream() : NULL};
    for (size_t i = 0; i < TH_COUNT(streams); i++) {
        int32_t is_capturing = -1;
        TH_CALL(stream_is_capturing, streams[i], &is_capturing);
        TH_REQUIRE(is_capturing == 0, "it says %" PRId32 " of an idle stream", is_capturing);
    }
}

static void work_is_over_at_once(void) {
    const race r = prepare_race();
    write_late(r.slow, r.data);
    th_expect(r.fast, r.data, NEW, "after `fill` returned on another stream");
}

const th_rule th_stream_rules[] = {
    {"synchronous", "Work is over when the call that started it returns",
     TH_IS_SYNCHRONOUS | TH_HAS_STREAM_CREATE | TH_HAS_BYTES, work_is_over_at_once},
    {"event-completes", "An event on the default stream completes, each time it is recorded",
     TH_HAS_EVENTS, events_complete},
    {"drain", "After `drain`, an event on any stream follows all of that stream's work",
     TH_HAS_TWO_STREAMS | TH_HAS_DRAIN, drain_covers_every_stream},
    {"event-synchronize", "`event_synchronize` returns only after the work before the event",
     TH_HAS_TWO_STREAMS, synchronize_waits},
    {"event-query", "`event_query` says done only after the work before the event",
     TH_HAS_TWO_STREAMS, query_is_not_early},
    {"event-reuse", "An event stands for its latest record, on any stream", TH_HAS_TWO_STREAMS,
     latest_record_counts},
    {"stream-wait", "Work behind `stream_wait` starts after the work before the event",
     TH_HAS_TWO_STREAMS | TH_HAS_STREAM_WAIT, wait_orders_streams},
    {"wait-is-fixed", "A wait holds when its event is then recorded again or destroyed",
     TH_HAS_TWO_STREAMS | TH_HAS_STREAM_WAIT, wait_outlives_its_event},
    {"device-synchronize", "`synchronize_device` returns only after the work of every stream",
     TH_HAS_TWO_STREAMS | TH_HAS_DEVICE_WAIT, device_wait_covers_every_stream},
    {"per-thread-stream", "The default stream is ordered with the per-thread stream",
     TH_HAS_TWO_STREAMS | TH_HAS_PER_THREAD_STREAM, default_stream_follows_threads},
    {"not-capturing", "An ordinary stream is not reported as capturing", TH_HAS_CAPTURE,
     plain_streams_do_not_capture},
    {0},
};
