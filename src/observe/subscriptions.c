#include "observe/subscriptions.h"

#include "base/fork.h"

#include <pthread.h>

static struct {
    th_lock lock;
    th_fork_guard fork_guard;
    th_list emitters, sinks;
    size_t sink_count;
    uint64_t pools_ever;
    void (*_Atomic on_step)(void);
} subscriptions;

static bool is_for(const th_sink *sink, const th_emitter *emitter) {
    return sink->only_pool == 0 || sink->only_pool == emitter->blank.pool;
}

static void after_fork_in_child(th_fork_guard *guard) {
    (void)guard;
    TH_LIST_EACH(th_sink, sink, &subscriptions.sinks) {
        if (sink->after_fork == NULL)
            continue;
        sink->after_fork(sink->context);
        TH_LIST_EACH(th_emitter, emitter, &subscriptions.emitters) {
            th_lock_acquire(emitter->lock);
            emitter->describe(emitter, sink);
            th_lock_release(emitter->lock);
        }
    }
}

static void guard_subscriptions(void) {
    th_fork_guard_add(&subscriptions.fork_guard, &subscriptions.lock, TH_RANK_WRAPPER,
                      after_fork_in_child);
}

static void lock_subscriptions(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_subscriptions);
    th_lock_acquire(&subscriptions.lock);
}

void th_emitter_attach(th_emitter *emitter, const th_sink *sink) {
    emitter->sinks[emitter->sink_count++] = sink;
    emitter->on_sinks_changed(emitter);
    emitter->describe(emitter, sink);
}

void th_emitter_detach(th_emitter *emitter, const th_sink *sink) {
    size_t kept = 0;
    for (size_t i = 0; i < emitter->sink_count; i++)
        if (emitter->sinks[i] != sink)
            emitter->sinks[kept++] = emitter->sinks[i];
    emitter->sink_count = kept;
    emitter->on_sinks_changed(emitter);
}

static void change(th_emitter *emitter, const th_sink *sink,
                   void (*how)(th_emitter *emitter, const th_sink *sink)) {
    if (is_for(sink, emitter)) {
        th_lock_acquire(emitter->lock);
        how(emitter, sink);
        th_lock_release(emitter->lock);
    }
}

void th_subscriptions_add_emitter(th_emitter *emitter) {
    lock_subscriptions();
    emitter->blank.struct_size = sizeof emitter->blank;
    emitter->blank.pool = ++subscriptions.pools_ever;
    th_list_append(&subscriptions.emitters, &emitter->link);
    TH_LIST_EACH(th_sink, sink, &subscriptions.sinks)
        change(emitter, sink, th_emitter_attach);
    th_lock_release(&subscriptions.lock);
}

void th_subscriptions_remove_emitter(th_emitter *emitter) {
    tally_event event = emitter->blank;
    event.kind = TALLY_EVENT_CLOSE;
    lock_subscriptions();
    th_emitter_send(emitter, &event);
    th_list_remove(&subscriptions.emitters, &emitter->link);
    th_lock_release(&subscriptions.lock);
}

void th_subscriptions_visit(void (*visit)(th_emitter *emitter, void *context), void *context) {
    lock_subscriptions();
    TH_LIST_EACH(th_emitter, emitter, &subscriptions.emitters) {
        th_lock_acquire(emitter->lock);
        visit(emitter, context);
        th_lock_release(emitter->lock);
    }
    th_lock_release(&subscriptions.lock);
}

tally_status th_subscriptions_add_sink(th_sink *sink) {
    lock_subscriptions();
    const bool has_room = subscriptions.sink_count < TH_MAX_SUBSCRIPTIONS;
    if (has_room) {
        subscriptions.sink_count++;
        th_list_append(&subscriptions.sinks, &sink->link);
        TH_LIST_EACH(th_emitter, emitter, &subscriptions.emitters)
            change(emitter, sink, th_emitter_attach);
    }
    th_lock_release(&subscriptions.lock);
    return has_room ? TALLY_OK
                    : th_fail(TALLY_ERROR_IN_USE, "the event stream has its %d subscriptions",
                              TH_MAX_SUBSCRIPTIONS);
}

bool th_subscriptions_remove_sink(const th_sink *sink) {
    th_sink *found = NULL;
    lock_subscriptions();
    TH_LIST_EACH(th_sink, known, &subscriptions.sinks)
        found = known == sink ? known : found;
    if (found != NULL) {
        subscriptions.sink_count--;
        th_list_remove(&subscriptions.sinks, &found->link);
        TH_LIST_EACH(th_emitter, emitter, &subscriptions.emitters)
            change(emitter, sink, th_emitter_detach);
    }
    th_lock_release(&subscriptions.lock);
    return found != NULL;
}

void th_subscriptions_follow_steps(void (*on_step)(void)) {
    subscriptions.on_step = on_step;
}

tally_status tally_step(uint32_t flags) {
    TH_TRY(th_check_not_in_callout());
    if ((flags & ~(uint32_t)TALLY_EVENT_IS_AUTOMATIC) != 0)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "a step has no flags 0x%x", flags);
    const tally_event event = {
        .struct_size = sizeof event, .kind = TALLY_EVENT_STEP, .flags = flags};
    lock_subscriptions();
    TH_LIST_EACH(th_sink, sink, &subscriptions.sinks)
        th_sink_send(sink, &event);
    if (subscriptions.on_step != NULL && (flags & TALLY_EVENT_IS_AUTOMATIC) == 0)
        subscriptions.on_step();
    th_lock_release(&subscriptions.lock);
    return TALLY_OK;
}
