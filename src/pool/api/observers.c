/* The public calls on observers. */
#include "base/sized.h"
#include "observe/record/recorder.h"
#include "pool/account/observed.h"

#include <stdio.h>
#include <stdlib.h>

static void on_sinks_changed(th_emitter *emitter) {
    TH_CONTAINER(emitter, tally_observer, emitter)->wants_sites = th_emitter_wants_sites(emitter);
}

static tally_status join(th_pool *pool, tally_observer *observer) {
    TH_TRY(th_observed_join(observer));
    if (pool->api.combining_sink.callback == NULL) {
        pool->api.combining_sink =
            (th_sink){.callback = th_observed_count_own, .context = pool, .is_own = true};
        th_emitter_attach(&pool->api.emitter, &pool->api.combining_sink);
    }
    return TALLY_OK;
}

static void discard(tally_observer *observer) {
    th_lookup_destroy(&observer->blocks);
    th_records_destroy(&observer->spare_blocks);
    free((void *)observer->ranges.items);
    free(observer);
}

tally_status th_pool_add_observer(th_pool *pool, const char *name, tally_observer **created) {
    tally_observer *observer = calloc(1, sizeof *observer);
    if (observer == NULL)
        return th_fail_host_memory();
    observer->pool = pool;
    observer->emitter = (th_emitter){
        .lock = &pool->lock,
        .describe = th_observed_describe,
        .on_sinks_changed = on_sinks_changed,
        .blank = {.device = pool->owner.device, .device_name = pool->owner.device_name}};
    (void)snprintf(observer->name, sizeof observer->name, "%s", name);
    tally_status status = th_lookup_init(&observer->blocks);
    if (status == TALLY_OK) {
        th_lock_acquire(&pool->lock);
        status = th_pool_unlock(pool, join(pool, observer));
    }
    if (status != TALLY_OK) {
        discard(observer);
        return status;
    }
    th_subscriptions_add_emitter(&observer->emitter);
    *created = observer;
    return TALLY_OK;
}

TH_INLINE tally_status take(tally_observer *observer, const tally_event *event) {
    th_lock_acquire(&observer->pool->lock);
    return th_pool_unlock(observer->pool, th_observed_take(observer, event));
}

tally_status tally_observer_report(tally_observer *observer, const tally_event *event) {
    TH_TRY(th_check_not_in_callout());
    if (TH_UNLIKELY(observer == NULL || event == NULL))
        return th_fail_null(observer == NULL ? "observer" : "event");
    tally_event whole;
    tally_oom oom;
    if (TH_UNLIKELY(event->struct_size != sizeof whole || event->kind == TALLY_EVENT_OOM)) {
        TH_TRY(th_sized_read(&whole, sizeof whole, event, "event"));
        if (whole.kind == TALLY_EVENT_OOM && whole.oom != NULL) {
            TH_TRY(th_sized_read(&oom, sizeof oom, whole.oom, "event->oom"));
            whole.oom = &oom;
        }
        event = &whole;
    }
    if ((event->kind != TALLY_EVENT_ALLOC && event->kind != TALLY_EVENT_OOM) ||
        !atomic_load_explicit(&observer->wants_sites, memory_order_relaxed))
        return take(observer, event);
    const th_site former = th_site_enter(__builtin_return_address(0));
    const tally_status status = take(observer, event);
    th_site_leave(former);
    return status;
}

tally_status tally_observer_destroy(tally_observer *observer) {
    TH_TRY(th_check_not_in_callout());
    if (observer == NULL)
        return th_fail_null("observer");
    th_pool *pool = observer->pool;
    th_lock_acquire(&pool->lock);
    th_observed_clear(observer);
    th_lock_release(&pool->lock);
    th_subscriptions_remove_emitter(&observer->emitter);
    th_lock_acquire(&pool->lock);
    th_observed_leave(observer);
    th_lock_release(&pool->lock);
    discard(observer);
    return TALLY_OK;
}
