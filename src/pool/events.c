#include "pool/events.h"

#include "observe/record/recorder.h"
#include "pool/operations.h"

#include <stdlib.h>
#include <string.h>

TH_INLINE tally_event range_event(const th_pool *pool, uint32_t kind, const th_region *region,
                                  th_span span) {
    tally_event event = pool->emitter.blank;
    event.kind = kind;
    if (region != NULL) {
        const th_lane *lane = region->arena->lane;
        event.flags = region->is_segment ? TALLY_EVENT_IS_SEGMENT : 0;
        event.stream = lane->stream->handle;
        event.private_pool = lane->private_pool != NULL ? lane->private_pool->id : 0;
    }
    event.address = span.address;
    event.size = span.size;
    return event;
}

TH_INLINE tally_event block_event(const th_pool *pool, uint32_t kind, const th_block *block) {
    tally_event event = range_event(pool, kind, block->region, th_block_span(block));
    event.requested = block->used.requested;
    if ((block->duties & TH_DUTY_NOTES) != 0) {
        event.tag = th_tags_name(&pool->notes.tags, block->tag);
    }
    return event;
}

static tally_event mapping_event(const th_pool *pool, uint32_t kind, const th_mapping *mapping) {
    tally_event event = range_event(pool, kind, mapping->region, mapping->span);
    event.flags |= mapping->extent->holder != mapping ? TALLY_EVENT_IS_SPARE : 0;
    return event;
}

static void send(const th_pool *pool, tally_event event) {
    th_emitter_send(&pool->emitter, &event);
}

void th_emit_block(th_pool *pool, uint32_t kind, uint32_t flags, const th_block *block) {
    tally_event event = block_event(pool, kind, block);
    event.flags |= flags;
    th_emitter_send(&pool->emitter, &event);
}

void th_emit_resize(th_pool *pool, const th_block *block, uint64_t former_size, uint64_t size,
                    uint64_t requested) {
    tally_event event = block_event(pool, TALLY_EVENT_FREE, block);
    event.size = former_size;
    send(pool, event);
    event.kind = TALLY_EVENT_ALLOC;
    event.size = size;
    event.requested = requested;
    send(pool, event);
}

void th_emit_use(th_pool *pool, const th_block *block, const th_stream *stream) {
    tally_event event = block_event(pool, TALLY_EVENT_USE, block);
    event.stream = stream->handle;
    send(pool, event);
}

void th_emit_memory(th_pool *pool, uint32_t kind, uint64_t size) {
    send(pool, range_event(pool, kind, NULL, (th_span){0, size}));
}

void th_emit_mapping(th_pool *pool, uint32_t kind, const th_mapping *mapping) {
    if (mapping->is_accessible) {
        send(pool, mapping_event(pool, kind, mapping));
    }
}

void th_emit_region(th_pool *pool, const th_region *region, bool is_added) {
    if (is_added) {
        send(pool, range_event(pool, TALLY_EVENT_RESERVE, region, region->span));
    }
    if (region->is_segment) {
        const uint32_t kind = is_added ? TALLY_EVENT_MAP : TALLY_EVENT_UNMAP;
        send(pool, range_event(pool, kind, region, region->span));
    }
    if (!is_added) {
        send(pool, range_event(pool, TALLY_EVENT_UNRESERVE, region, region->span));
    }
}

void th_emit_oom(th_pool *pool, tally_stream stream, const tally_oom *oom) {
    tally_event event = range_event(pool, TALLY_EVENT_OOM, NULL, (th_span){0});
    event.requested = (uint64_t)oom->request_bytes;
    event.stream = stream;
    event.oom = oom;
    send(pool, event);
}

/* ---- Telling a new sink what the pool holds ---- */

static void retell(const th_sink *sink, tally_event event) {
    event.flags |= TALLY_EVENT_IS_EARLIER;
    th_sink_send(sink, &event);
}

static void describe_block(const th_pool *pool, const th_sink *sink, const th_block *block) {
    if (block->state == TH_BLOCK_LIVE || block->state == TH_BLOCK_PENDING) {
        retell(sink, block_event(pool, TALLY_EVENT_ALLOC, block));
    }
    if (block->state == TH_BLOCK_PENDING) {
        tally_event event = block_event(pool, TALLY_EVENT_FREE, block);
        event.flags |= TALLY_EVENT_IS_PENDING;
        retell(sink, event);
    }
}

static void describe_region(const th_pool *pool, const th_sink *sink, const th_region *region) {
    retell(sink, range_event(pool, TALLY_EVENT_RESERVE, region, region->span));
    if (region->is_segment) {
        retell(sink, range_event(pool, TALLY_EVENT_MAP, region, region->span));
    }
    TH_SPANS_EACH(th_mapping, mapping, &region->mappings, region->span) {
        if (mapping->is_accessible) {
            retell(sink, mapping_event(pool, TALLY_EVENT_MAP, mapping));
        }
    }
    for (const th_block *block = region->edge.after; block != &region->edge; block = block->after) {
        describe_block(pool, sink, block);
    }
}

static void describe(th_emitter *emitter, const th_sink *sink) {
    const th_pool *pool = TH_CONTAINER(emitter, th_pool, emitter);
    const th_span committed = {0, th_current(pool, TH_COMMITTED)};
    retell(sink, range_event(pool, TALLY_EVENT_OPEN, NULL, (th_span){0}));
    if (committed.size > 0) {
        retell(sink, range_event(pool, TALLY_EVENT_COMMIT, NULL, committed));
    }
    TH_LIST_EACH(th_region, region, &pool->regions) {
        describe_region(pool, sink, region);
    }
}

/* A stack is taken before the pool's lock. An entry of its own spares the warm path a test. */
static tally_status alloc_at_site(tally_allocator *self, uint64_t requested, uint64_t alignment,
                                  tally_stream stream, void **pointer) {
    const th_site former = th_site_enter(__builtin_return_address(0));
    const tally_status status = th_pool_alloc(self, requested, alignment, stream, pointer);
    th_site_leave(former);
    return status;
}

static void review(th_emitter *emitter) {
    th_pool *pool = TH_CONTAINER(emitter, th_pool, emitter);
    pool->extras &= (uint8_t)~TH_EXTRA_EVENTS;
    pool->extras |= emitter->sink_count > 0 ? TH_EXTRA_EVENTS : 0;
    bool wants_sites = false;
    for (size_t i = 0; i < emitter->sink_count; i++) {
        wants_sites |= emitter->sinks[i]->wants_sites;
    }
    pool->allocator.ops = wants_sites ? &pool->site_ops : pool->plain_ops;
}

tally_status th_events_check_options(const th_pool_options *options) {
    return options->red_zone == TH_NO_BOUND || options->red_zone <= TH_MIB
               ? th_annotation_check(options->annotate)
               : th_fail(TALLY_ERROR_BAD_OPTION, "red_zone is at most 1MiB");
}

void th_events_annotate(th_pool *pool) {
    /* Without a gap, the byte after a block that needed no rounding is its neighbour's. */
    enum { USUAL_RED_ZONE = 16 };
    th_annotation *annotation = &pool->annotation;
    th_emitter_detach(&pool->emitter, &annotation->sink);
    th_annotation_close(annotation);
    th_annotation_open(annotation, pool->options.annotate, pool->owner.device,
                       strcmp(pool->driver->identity, "cpu") == 0);
    if (annotation->sink.callback != NULL) {
        th_emitter_attach(&pool->emitter, &annotation->sink);
    }
    uint64_t red_zone = pool->options.red_zone;
    if (red_zone == TH_NO_BOUND) {
        red_zone = annotation->checks_bounds ? USUAL_RED_ZONE : 0;
    }
    pool->round_up_by = pool->driver->table.padding + red_zone + pool->alignment - 1;
}

void th_events_open(th_pool *pool) {
    th_recorder_obey_environment();
    pool->plain_ops = pool->allocator.ops;
    pool->site_ops = *pool->plain_ops;
    pool->site_ops.alloc = alloc_at_site;
    pool->emitter = (th_emitter){
        .lock = &pool->lock,
        .describe = describe,
        .review = review,
        .blank = {.device = pool->owner.device, .device_name = pool->owner.device_name}};
    th_hub_add_emitter(&pool->emitter);
    th_lock_acquire(&pool->lock);
    th_events_annotate(pool);
    th_lock_release(&pool->lock);
}

void th_events_close(th_pool *pool) {
    th_hub_remove_emitter(&pool->emitter);
    th_annotation_close(&pool->annotation);
}

/* ---- Subscriptions ---- */

struct tally_subscription {
    th_sink sink;
};

tally_status tally_subscribe(tally_allocator *allocator, tally_event_callback callback,
                             void *context, tally_subscription **subscription) {
    if (callback == NULL || subscription == NULL) {
        return th_fail_null(callback == NULL ? "callback" : "subscription");
    }
    *subscription = NULL;
    TH_TRY(th_check_not_in_callout());
    th_sink sink = {.callback = callback, .context = context};
    if (allocator != NULL) {
        th_pool *pool = NULL;
        TH_TRY(th_pool_enter(allocator, __func__, &pool));
        sink.only_pool = pool->emitter.blank.pool;
        th_lock_release(&pool->lock);
    }
    tally_subscription *created = malloc(sizeof *created);
    if (created == NULL) {
        return th_fail_host_memory();
    }
    created->sink = sink;
    const tally_status status = th_hub_add_sink(&created->sink);
    if (status != TALLY_OK) {
        free(created);
        return status;
    }
    *subscription = created;
    return TALLY_OK;
}

tally_status tally_unsubscribe(tally_subscription *subscription) {
    TH_TRY(th_check_not_in_callout());
    if (subscription == NULL) {
        return th_fail_null("subscription");
    }
    if (!th_hub_remove_sink(&subscription->sink)) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the subscription has ended already");
    }
    free(subscription);
    return TALLY_OK;
}
