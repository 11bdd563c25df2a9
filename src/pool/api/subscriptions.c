#include "pool/api/subscriptions.h"

#include "observe/record/recorder.h"
#include "pool/account/books.h"
#include "pool/account/emit.h"
#include "pool/api/enter.h"
#include "pool/serve/hit.h"

#include <stdlib.h>
#include <string.h>

/* The pool's `alloc` while stacks are recorded, which takes the stack before the pool's lock.
 * Swapping the entry spares the warm path a test. */
static tally_status alloc_at_site(tally_allocator *self, uint64_t requested, uint64_t alignment,
                                  tally_stream stream, void **pointer) {
    const th_site former = th_site_enter(__builtin_return_address(0));
    const tally_status status = th_pool_alloc(self, requested, alignment, stream, pointer);
    th_site_leave(former);
    return status;
}

static void on_sinks_changed(th_emitter *emitter) {
    th_pool *pool = TH_CONTAINER(emitter, th_pool, api.emitter);
    th_set_slow_path_reason(pool, TH_SLOW_EVENTS, emitter->sink_count > 0);
    pool->allocator.ops =
        th_emitter_wants_sites(emitter) ? &pool->api.site_ops : pool->api.plain_ops;
}

tally_status th_check_annotation_options(const th_pool_options *options) {
    return options->red_zone == TH_NO_BOUND || options->red_zone <= TH_MIB
               ? th_annotation_check(options->annotate)
               : th_fail(TALLY_ERROR_BAD_OPTION, "red_zone is at most 1MiB");
}

void th_pool_annotate(th_pool *pool) {
    /* Without a gap, the byte after a block that needed no rounding is its neighbour's. */
    enum { USUAL_RED_ZONE = 16 };
    th_annotation *annotation = &pool->api.annotation;
    th_emitter_detach(&pool->api.emitter, &annotation->sink);
    th_annotation_close(annotation);
    th_annotation_open(annotation, pool->options.annotate, pool->owner.device,
                       strcmp(pool->driver->identity, "cpu") == 0);
    if (annotation->sink.callback != NULL)
        th_emitter_attach(&pool->api.emitter, &annotation->sink);
    uint64_t red_zone = pool->options.red_zone;
    if (red_zone == TH_NO_BOUND)
        red_zone = annotation->checks_bounds ? USUAL_RED_ZONE : 0;
    pool->round_up_by = pool->driver->table.padding + red_zone + pool->alignment - 1;
}

void th_pool_open_emitter(th_pool *pool) {
    th_recorder_obey_environment();
    pool->api.plain_ops = pool->allocator.ops;
    pool->api.site_ops = *pool->api.plain_ops;
    pool->api.site_ops.alloc = alloc_at_site;
    pool->api.emitter = (th_emitter){
        .lock = &pool->lock,
        .describe = th_emit_state,
        .on_sinks_changed = on_sinks_changed,
        .blank = {.device = pool->owner.device, .device_name = pool->owner.device_name}};
    th_subscriptions_add_emitter(&pool->api.emitter);
    th_lock_acquire(&pool->lock);
    th_pool_annotate(pool);
    th_lock_release(&pool->lock);
}

void th_pool_close_emitter(th_pool *pool) {
    th_subscriptions_remove_emitter(&pool->api.emitter);
    th_annotation_close(&pool->api.annotation);
}

struct tally_subscription {
    th_sink sink;
};

tally_status tally_subscribe(tally_allocator *allocator, tally_event_callback callback,
                             void *context, tally_subscription **subscription) {
    if (callback == NULL || subscription == NULL)
        return th_fail_null(callback == NULL ? "callback" : "subscription");
    *subscription = NULL;
    TH_TRY(th_check_not_in_callout());
    th_sink sink = {.callback = callback, .context = context};
    if (allocator != NULL) {
        th_pool *pool = NULL;
        TH_TRY(th_pool_enter(allocator, __func__, &pool));
        sink.only_pool = pool->api.emitter.blank.pool;
        th_lock_release(&pool->lock);
    }
    tally_subscription *created = malloc(sizeof *created);
    if (created == NULL)
        return th_fail_host_memory();
    created->sink = sink;
    const tally_status status = th_subscriptions_add_sink(&created->sink);
    if (status != TALLY_OK) {
        free(created);
        return status;
    }
    *subscription = created;
    return TALLY_OK;
}

tally_status tally_unsubscribe(tally_subscription *subscription) {
    TH_TRY(th_check_not_in_callout());
    if (subscription == NULL)
        return th_fail_null("subscription");
    if (!th_subscriptions_remove_sink(&subscription->sink))
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the subscription has ended already");
    free(subscription);
    return TALLY_OK;
}
