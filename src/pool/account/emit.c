#include "pool/account/emit.h"

#include "pool/core/mapping_table.h"

TH_INLINE tally_event range_event(const th_pool *pool, uint32_t kind, const th_region *region,
                                  th_span span) {
    tally_event event = pool->api.emitter.blank;
    event.kind = kind;
    if (region != NULL) {
        const th_lane *lane = region->arena->lane;
        event.flags = region->is_segment ? TALLY_EVENT_IS_SEGMENT : 0;
        event.stream = lane->stream->handle;
        event.private_pool = th_private_pool_of(lane);
    }
    event.address = span.address;
    event.size = span.size;
    return event;
}

TH_INLINE tally_event block_event(const th_pool *pool, uint32_t kind, const th_block *block) {
    tally_event event = range_event(pool, kind, block->region, th_block_span(block));
    event.requested = block->used.requested;
    if ((block->flags & TH_BLOCK_TAGGED) != 0)
        event.tag = th_tags_name(&pool->account.view_counters.tags, block->tag);
    return event;
}

static tally_event mapping_event(const th_pool *pool, uint32_t kind, const th_mapping *mapping) {
    tally_event event = range_event(pool, kind, mapping->region, mapping->span);
    event.flags |= th_is_spare(mapping) ? TALLY_EVENT_IS_SPARE : 0;
    return event;
}

static void send(const th_pool *pool, tally_event event) {
    th_emitter_send(&pool->api.emitter, &event);
}

static bool is_told_apart(const th_pool *pool, const th_block *block) {
    return (block->flags & TH_BLOCK_IS_WORKSPACE) != 0 &&
           pool->api.annotation.follow_workspace != NULL;
}

void th_emit_workspace(th_pool *pool, const th_block *block, th_workspace_change change) {
    if (is_told_apart(pool, block)) {
        const tally_event event = block_event(pool, 0, block);
        th_callout_begin("a subscriber");
        pool->api.annotation.follow_workspace(&event, change);
        th_callout_end();
    }
}

static TH_COLD void send_apart(th_pool *pool, const th_block *workspace, const tally_event *event) {
    const th_emitter *emitter = &pool->api.emitter;
    for (size_t i = 0; i < emitter->sink_count; i++)
        if (emitter->sinks[i] != &pool->api.annotation.sink)
            th_sink_send(emitter->sinks[i], event);
    if (event->kind == TALLY_EVENT_ALLOC || event->kind == TALLY_EVENT_FREE) {
        th_emit_workspace(pool, workspace,
                          event->kind == TALLY_EVENT_ALLOC ? TH_WORKSPACE_MADE
                                                           : TH_WORKSPACE_DROPPED);
    }
}

void th_emit_block(th_pool *pool, uint32_t kind, uint32_t flags, const th_block *block) {
    tally_event event = block_event(pool, kind, block);
    event.flags |= flags;
    if (TH_UNLIKELY(is_told_apart(pool, block)))
        send_apart(pool, block, &event);
    else
        th_emitter_send(&pool->api.emitter, &event);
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
    if (mapping->is_accessible)
        send(pool, mapping_event(pool, kind, mapping));
}

void th_emit_region(th_pool *pool, const th_region *region, bool is_added) {
    if (is_added)
        send(pool, range_event(pool, TALLY_EVENT_RESERVE, region, region->span));
    if (region->is_segment) {
        const uint32_t kind = is_added ? TALLY_EVENT_MAP : TALLY_EVENT_UNMAP;
        send(pool, range_event(pool, kind, region, region->span));
    }
    if (!is_added)
        send(pool, range_event(pool, TALLY_EVENT_UNRESERVE, region, region->span));
}

void th_emit_oom(th_pool *pool, tally_stream stream, const tally_oom *oom) {
    tally_event event = range_event(pool, TALLY_EVENT_OOM, NULL, (th_span){0});
    event.requested = (uint64_t)oom->request_bytes;
    event.stream = stream;
    event.oom = oom;
    send(pool, event);
}

static void describe_block(const th_pool *pool, const th_sink *sink, const th_block *block) {
    if (block->state == TH_BLOCK_LIVE || block->state == TH_BLOCK_PENDING)
        th_sink_send_earlier(sink, block_event(pool, TALLY_EVENT_ALLOC, block));
    if (block->state == TH_BLOCK_PENDING) {
        tally_event event = block_event(pool, TALLY_EVENT_FREE, block);
        event.flags |= TALLY_EVENT_IS_PENDING;
        th_sink_send_earlier(sink, event);
    }
}

static void describe_region(const th_pool *pool, const th_sink *sink, const th_region *region) {
    th_sink_send_earlier(sink, range_event(pool, TALLY_EVENT_RESERVE, region, region->span));
    if (region->is_segment)
        th_sink_send_earlier(sink, range_event(pool, TALLY_EVENT_MAP, region, region->span));
    TH_MAPPINGS_EACH(mapping, region, region->span)
        if (mapping->is_accessible)
            th_sink_send_earlier(sink, mapping_event(pool, TALLY_EVENT_MAP, mapping));
    for (const th_block *block = region->edge.after; block != &region->edge; block = block->after)
        describe_block(pool, sink, block);
}

void th_emit_state(th_emitter *emitter, const th_sink *sink) {
    const th_pool *pool = TH_CONTAINER(emitter, th_pool, api.emitter);
    const th_span committed = {0, th_current(pool, TH_COMMITTED)};
    th_sink_send_earlier(sink, range_event(pool, TALLY_EVENT_OPEN, NULL, (th_span){0}));
    if (committed.size > 0)
        th_sink_send_earlier(sink, range_event(pool, TALLY_EVENT_COMMIT, NULL, committed));
    TH_LIST_EACH(th_region, region, &pool->memory.regions)
        if (!region->is_leaving)
            describe_region(pool, sink, region);
}
