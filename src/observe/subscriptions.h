/* Connects the emitters of events, which are pools and observers, with their sinks.
 *
 * Each emitter has its own list of sinks under its own lock, so an event takes no further lock. The
 * lock here comes before any emitter's, and is held to change those lists. */
#ifndef TH_OBSERVE_SUBSCRIPTIONS_H
#define TH_OBSERVE_SUBSCRIPTIONS_H

#include "base/callout.h"
#include "base/list.h"
#include "base/lock.h"
#include "base/status.h"

#include <tallyheap/events.h>

enum { TH_MAX_SUBSCRIPTIONS = 8 };

typedef struct th_emitter th_emitter;

typedef struct th_sink {
    th_link link;
    tally_event_callback callback;
    void *context;
    uint64_t only_pool; /* 0 for all */
    /* Optional. It runs in a forked child, which is then told afresh what the pools hold. */
    void (*after_fork)(void *context);
    bool wants_sites;
    bool is_own; /* part of the library, so it needs no guard against calling it */
} th_sink;

struct th_emitter {
    th_link link;
    th_lock *lock;
    /* Both run with `lock` held: one tells a sink of all that the emitter holds, and the other
     * follows each change of `sinks`. */
    void (*describe)(th_emitter *emitter, const th_sink *sink);
    void (*on_sinks_changed)(th_emitter *emitter);
    tally_event blank; /* what all of its events have in common */
    size_t sink_count;
    const th_sink *sinks[TH_MAX_SUBSCRIPTIONS + 2]; /* and an outside tool, and combined books */
};

static inline void th_sink_send(const th_sink *sink, const tally_event *event) {
    if (sink->is_own) {
        sink->callback(sink->context, event);
        return;
    }
    th_callout_begin("a subscriber");
    sink->callback(sink->context, event);
    th_callout_end();
}

/* Tells a new sink of something that happened before it came. */
static inline void th_sink_send_earlier(const th_sink *sink, tally_event event) {
    event.flags |= TALLY_EVENT_IS_EARLIER;
    th_sink_send(sink, &event);
}

static inline void th_emitter_send(const th_emitter *emitter, const tally_event *event) {
    for (size_t i = 0; i < emitter->sink_count; i++)
        th_sink_send(emitter->sinks[i], event);
}

static inline bool th_emitter_wants_sites(const th_emitter *emitter) {
    bool wants_sites = false;
    for (size_t i = 0; i < emitter->sink_count; i++)
        wants_sites |= emitter->sinks[i]->wants_sites;
    return wants_sites;
}

/* These two expect the emitter's lock to be held. They serve sinks that belong to one emitter. */
void th_emitter_attach(th_emitter *emitter, const th_sink *sink);
void th_emitter_detach(th_emitter *emitter, const th_sink *sink);

/* The caller of the rest holds no emitter's lock. */
void th_subscriptions_add_emitter(th_emitter *emitter);
void th_subscriptions_remove_emitter(th_emitter *emitter);
/* `visit` runs with each emitter's lock held in turn. No emitter is removed meanwhile. */
void th_subscriptions_visit(void (*visit)(th_emitter *emitter, void *context), void *context);
tally_status th_subscriptions_add_sink(th_sink *sink);
/* False if it was not there. */
bool th_subscriptions_remove_sink(const th_sink *sink);

/* Sets a callback for the steps that the program marks itself, for a tool that has one series of
 * steps however many pools it hears of. It takes no lock. */
void th_subscriptions_follow_steps(void (*on_step)(void));

#endif
