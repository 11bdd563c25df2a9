#include "analysis/replay/script.h"

#include "analysis/replay/private_memory.h"

typedef struct pool_level {
    uint64_t live, held;
} pool_level;

typedef struct writer {
    th_script script;
    TH_ARRAY(uint32_t) slot_of_block;
    TH_ARRAY(size_t) call_of_slot; /* its allocation, or TH_NOWHERE while it is spare */
    TH_ARRAY(uint32_t) spare_slots;
    TH_ARRAY(pool_level) pools; /* the first is for all other memory, which none keeps idle */
    th_demand now;
    th_ranges private_memory;
} writer;

static void raise_to(th_demand *peak, th_demand now) {
    peak->requested_bytes = th_max(peak->requested_bytes, now.requested_bytes);
    peak->least_bytes = th_max(peak->least_bytes, now.least_bytes);
}

static void add_call(writer *w, th_call call) {
    TH_APPEND(w->script.calls, call);
    while (w->pools.count <= call.private_pool)
        TH_APPEND(w->pools, (pool_level){0});
    pool_level *pool = &w->pools.items[call.private_pool];
    uint64_t change = call.kind == TH_CALL_FREE ? -call.size : call.size;
    pool->live += change;
    w->now.requested_bytes += change;
    bool keeps = call.private_pool && call.kind != TH_CALL_TRIM;
    uint64_t held = keeps ? th_max(pool->held, pool->live) : pool->live;
    w->now.least_bytes += held - pool->held;
    pool->held = held;
    raise_to(&w->script.with_failed_request, w->now);
    if (call.source != TH_FROM_FAILURE)
        raise_to(&w->script.as_recorded, w->now);
}

static uint32_t allocate(writer *w, const th_trace_block *block, th_call_source source,
                         uint64_t origin) {
    if (!w->spare_slots.count) {
        TH_APPEND(w->spare_slots, (uint32_t)w->call_of_slot.count);
        TH_APPEND(w->call_of_slot, TH_NOWHERE);
    }
    uint32_t slot = w->spare_slots.items[--w->spare_slots.count];
    w->call_of_slot.items[slot] = w->script.calls.count;
    add_call(w, (th_call){block->size, block->stream, origin, slot, block->private_pool,
                          TH_CALL_ALLOC, (uint8_t)source});
    return slot;
}

static void free_slot(writer *w, uint32_t slot, th_call_source source, uint64_t origin) {
    th_call call = w->script.calls.items[w->call_of_slot.items[slot]];
    w->call_of_slot.items[slot] = TH_NOWHERE;
    TH_APPEND(w->spare_slots, slot);
    add_call(w, (th_call){call.size, call.stream, origin, slot, call.private_pool, TH_CALL_FREE,
                          (uint8_t)source});
}

/* In the order of their allocation. */
static void free_what_is_live(writer *w, th_call_source source) {
    for (size_t i = 0, count = w->script.calls.count; i < count; i++) {
        th_call call = w->script.calls.items[i];
        if (call.kind == TH_CALL_ALLOC && w->call_of_slot.items[call.slot] == i)
            free_slot(w, call.slot, source, 0);
    }
}

static void trim(writer *w, uint16_t pool) {
    add_call(w, (th_call){.private_pool = pool, .kind = TH_CALL_TRIM, .source = TH_FROM_REPLAY});
}

/* Every allocator serves requests of up to 1 MiB from memory of their own, in pages of 2 MiB. */
static uint64_t filling_size(const th_range *range) {
    bool is_small = range->size == 2 * TH_MIB || (range->is_mapped && range->size < 10 * TH_MIB);
    return is_small ? TH_MIB : th_min(range->size, TH_TRACE_MAX_BYTES);
}

/* A graph that was captured before the history has memory that no event accounts for. */
static void fill_private_pools(writer *w) {
    for (size_t i = 0; i < w->private_memory.count; i++) {
        const th_range *range = &w->private_memory.items[i];
        th_trace_block block = {.stream = range->stream, .private_pool = range->private_pool};
        for (uint64_t left = range->size; left && w->now.least_bytes < TH_TRACE_MAX_BYTES;
             left -= block.size) {
            block.size = th_min(left, filling_size(range));
            allocate(w, &block, TH_FROM_POOL, 0);
        }
    }
    free_what_is_live(w, TH_FROM_POOL);
}

static void keep_block(writer *w, size_t number, const th_trace_block *block, th_call_source source,
                       uint64_t origin) {
    while (w->slot_of_block.count <= number)
        TH_APPEND(w->slot_of_block, 0);
    w->slot_of_block.items[number] = allocate(w, block, source, origin);
}

static void start(writer *w, const th_walk *walk) {
    fill_private_pools(w);
    for (size_t i = 0; i < walk->held.count; i++)
        if (walk->held.items[i].state != TH_BLOCK_FREE)
            keep_block(w, i, &walk->held.items[i].block, TH_FROM_START, i);
}

static void write_event(writer *w, const th_walk *walk) {
    const th_trace_event *event = &walk->event;
    if (event->kind == TH_EVENT_FREE && event->block < w->slot_of_block.count)
        free_slot(w, w->slot_of_block.items[event->block], TH_FROM_HISTORY, event->origin);
    if (!th_event_allocates(event->kind))
        return;
    if (!w->script.calls.count)
        fill_private_pools(w);
    if (event->kind == TH_EVENT_INHERIT)
        keep_block(w, event->block, &walk->block, TH_FROM_START, event->block);
    else
        keep_block(w, event->block, &walk->block, TH_FROM_HISTORY, event->origin);
}

static void write_failure(writer *w, const th_walk *walk) {
    if (!w->script.calls.count)
        fill_private_pools(w);
    uint32_t slot = allocate(w, &walk->block, TH_FROM_FAILURE, walk->event.origin);
    free_slot(w, slot, TH_FROM_FAILURE, walk->event.origin);
    w->script.has_failed_request = true;
}

static void write_history(writer *w, th_script_scope scope) {
    const th_trace *trace = w->script.trace;
    uint64_t failure = trace->oom_count ? trace->last_oom_position : 0;
    uint64_t skipped = scope == TH_UP_TO_FAILURE ? th_less(failure, TH_EVENTS_BEFORE_FAILURE) : 0;
    th_earlier_peaks peaks = {0};
    th_walk walk = th_walk_start(trace, "Loading");
    while (th_walk_advance(&walk)) {
        if (walk.position > skipped)
            write_event(w, &walk);
        uint16_t shrunk = th_follow_private_memory(&w->private_memory, &walk);
        if (shrunk && shrunk < w->pools.count)
            trim(w, shrunk);
        if (walk.position < failure)
            th_follow_peaks(&peaks, &walk);
        if (walk.position == skipped) {
            w->script.skipped_peak = peaks.overall;
            start(w, &walk);
        }
        if (walk.position != failure)
            continue;
        w->script.shortage = th_shortage_at(
            &walk, peaks,
            th_idle_private_bytes(&w->private_memory, &walk, walk.block.private_pool));
        if (scope == TH_UP_TO_FAILURE || w->script.shortage.is_fatal)
            write_failure(w, &walk);
        if (scope == TH_UP_TO_FAILURE)
            break;
    }
    th_walk_release(&walk);
}

th_script th_script_of(const th_trace *trace, th_script_scope scope) {
    writer w = {.script = {.trace = trace}};
    write_history(&w, scope);
    add_call(&w, (th_call){.kind = TH_CALL_VERIFY, .source = TH_FROM_REPLAY});
    free_what_is_live(&w, TH_FROM_REPLAY);
    for (size_t pool = 1; pool < w.pools.count; pool++)
        trim(&w, (uint16_t)pool);
    w.script.slot_count = w.call_of_slot.count;
    w.script.pool_count = w.pools.count > 1 ? w.pools.count : 0;
    free(w.slot_of_block.items);
    free(w.call_of_slot.items);
    free(w.spare_slots.items);
    free(w.pools.items);
    free(w.private_memory.items);
    return w.script;
}

void th_script_release(th_script *script) {
    TH_DISCARD(script->calls);
}

th_message th_script_locate(const th_script *script, size_t index) {
    const th_call *call = &script->calls.items[index];
    if (call->source == TH_FROM_REPLAY)
        return th_message_of(call->kind == TH_CALL_TRIM ? "the trim of a private pool" : "its end");
    if (call->source == TH_FROM_POOL)
        return th_message_of("a private pool's memory from before the history");
    th_trace_event event = {.kind = TH_EVENT_ALLOC, .origin = call->origin};
    if (call->source == TH_FROM_START)
        event = (th_trace_event){.kind = TH_EVENT_INHERIT, .block = call->origin};
    return th_trace_locate(script->trace, &event);
}

size_t th_script_events(const th_script *script, size_t count) {
    size_t events = 0;
    for (size_t i = 0; i < count; i++)
        events += script->calls.items[i].source <= TH_FROM_START;
    return events;
}

uint64_t th_roomy_capacity(th_demand demand) {
    return th_max(80 * TH_GIB, th_round_up(16 * demand.least_bytes, TH_GIB));
}
