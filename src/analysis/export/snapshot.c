/* The viewer needs every block to lie in a segment, and the final blocks to cover their segments.
 * Where the trace knows no range around a block, the block gets a segment of its own. Where it has
 * no address either, it gets one that no other block ever has. */
#include "analysis/answer/moment.h"
#include "analysis/export/export.h"
#include "analysis/export/pickler.h"

enum { UNIT = 512, MAX_DEVICE = 1023 };
#define FIRST_MADE_UP_ADDRESS (UINT64_C(1) << 48)

typedef struct placed {
    uint64_t address;
    bool has_own_segment, is_retired;
} placed;

typedef struct writer {
    th_pickler pickler;
    uint64_t device;
    TH_ARRAY(placed) places; /* by block */
    uint64_t next_address;
    TH_ARRAY(uint64_t) step_ends_ns;
} writer;

static uint64_t span_of(const th_trace_block *block) {
    return th_max(block->size + block->rounding, 1);
}

static void write_entry(writer *w, const th_walk *walk, const char *action,
                        const th_trace_block *block) {
    th_pickler *p = &w->pickler;
    th_pickle_open_dict(p);
    th_pickle_text(p, "action", action);
    if (walk->event.kind != TH_EVENT_OOM)
        th_pickle_number(p, "addr", block->address);
    else /* only the last failure has its figures */
        th_pickle_number(p, "device_free",
                         walk->position == walk->trace->last_oom_position &&
                                 walk->trace->last_oom.device_free_bytes > 0
                             ? (uint64_t)walk->trace->last_oom.device_free_bytes
                             : 0);
    th_pickle_number(p, "size", block->size);
    th_pickle_number(p, "stream", block->stream);
    if (walk->trace->has_times)
        th_pickle_number(p, "time_us", walk->event.time_ns / 1000);
    th_pickle_frames(p, block->stack);
    th_pickle_close_dict(p);
    th_pickle_append(p);
}

static void write_own_segment(writer *w, const th_walk *walk, const char *action,
                              th_trace_block block) {
    block.size = span_of(&block);
    write_entry(w, walk, action, &block);
}

static void write_allocation(writer *w, const th_walk *walk) {
    th_trace_block block = walk->block;
    while (w->places.count <= walk->event.block)
        TH_APPEND(w->places, (placed){0});
    if (!block.address) {
        block.address = w->next_address;
        w->next_address += th_round_up(span_of(&block), UNIT);
    }
    bool is_alone = !th_ranges_find(&walk->ranges, block.address);
    w->places.items[walk->event.block] = (placed){block.address, is_alone, false};
    if (walk->event.kind == TH_EVENT_INHERIT)
        return;
    if (is_alone)
        write_own_segment(w, walk, "segment_alloc", block);
    write_entry(w, walk, "alloc", &block);
}

static void write_free(writer *w, const th_walk *walk) {
    if (walk->event.block >= w->places.count)
        return;
    placed *place = &w->places.items[walk->event.block];
    th_trace_block block = walk->block;
    block.address = place->address;
    if (!place->is_retired)
        write_entry(w, walk, "free_requested", &block);
    place->is_retired = true;
    if (walk->event.kind == TH_EVENT_RETIRE)
        return;
    write_entry(w, walk, "free_completed", &block);
    if (place->has_own_segment)
        write_own_segment(w, walk, "segment_free", block);
}

static void write_event(writer *w, const th_walk *walk) {
    th_event_kind kind = walk->event.kind;
    bool has_begun = walk->position > walk->trace->start_position;
    if (th_event_allocates(kind))
        write_allocation(w, walk);
    else if (kind == TH_EVENT_FREE || kind == TH_EVENT_RETIRE)
        write_free(w, walk);
    else if (kind == TH_EVENT_OOM)
        write_entry(w, walk, "oom", &walk->block);
    else if (kind == TH_EVENT_STEP && walk->trace->has_times && !walk->trace->anchor.is_set)
        TH_APPEND(w->step_ends_ns, walk->event.time_ns);
    else if (has_begun && (kind == TH_EVENT_SEGMENT || kind == TH_EVENT_MAP))
        write_entry(w, walk, kind == TH_EVENT_MAP ? "segment_map" : "segment_alloc", &walk->block);
    else if (has_begun && kind == TH_EVENT_UNMAP)
        write_entry(w, walk, walk->was_mapped ? "segment_unmap" : "segment_free", &walk->block);
}

static void write_block(th_pickler *p, const th_trace_block *block, uint64_t size,
                        const char *state) {
    th_pickle_open_dict(p);
    th_pickle_number(p, "address", block->address);
    th_pickle_number(p, "size", size);
    th_pickle_number(p, "requested_size", block->size);
    th_pickle_text(p, "state", state);
    th_pickle_frames(p, block->stack);
    th_pickle_close_dict(p);
    th_pickle_append(p);
}

static void write_gap(th_pickler *p, uint64_t from, uint64_t to) {
    if (from < to)
        write_block(p, &(th_trace_block){.address = from}, to - from, "inactive");
}

/* `blocks` are those that start within the range, in order. */
static void write_segment(writer *w, th_range range, const th_held_block *blocks, size_t count) {
    th_pickler *p = &w->pickler;
    uint64_t next = range.address, end = range.address + range.size;
    uint64_t allocated = 0, active = 0, requested = 0;
    th_pickle_open_dict(p);
    th_pickle_word(p, "blocks");
    th_pickle_list(p);
    for (size_t i = 0; i < count; i++) {
        const th_trace_block *block = &blocks[i].block;
        uint64_t size = th_min(span_of(block), (i + 1 < count ? blocks[i + 1].block.address : end) -
                                                   block->address);
        bool is_live = blocks[i].state == TH_BLOCK_LIVE;
        write_gap(p, next, block->address);
        write_block(p, block, size, is_live ? "active_allocated" : "active_pending_free");
        next = block->address + size;
        active += size;
        allocated += is_live ? size : 0;
        requested += block->size;
    }
    write_gap(p, next, end);
    th_pickle_number(p, "device", w->device);
    th_pickle_number(p, "address", range.address);
    th_pickle_number(p, "total_size", range.size);
    th_pickle_number(p, "allocated_size", allocated);
    th_pickle_number(p, "active_size", active);
    th_pickle_number(p, "requested_size", requested);
    th_pickle_number(p, "stream", count ? blocks->block.stream : range.stream);
    th_pickle_text(p, "segment_type", range.size <= 2 * TH_MIB ? "small" : "large");
    th_pickle_zero_pair(p, "segment_pool_id");
    th_pickle_flag(p, "is_expandable", range.is_mapped);
    th_pickle_frames(p, 0);
    th_pickle_close_dict(p);
    th_pickle_append(p);
}

static void write_segments(writer *w, th_walk *walk) {
    for (size_t i = 0; i < w->places.count; i++)
        walk->held.items[i].block.address = w->places.items[i].address;
    th_moment end = th_moment_of(walk);
    const th_held_block *blocks = end.blocks.items;
    for (size_t next = 0, r = 0; next < end.blocks.count || r < end.ranges.count;) {
        if (r == end.ranges.count ||
            (next < end.blocks.count && blocks[next].block.address < end.ranges.items[r].address)) {
            const th_trace_block *alone = &blocks[next].block;
            write_segment(w,
                          (th_range){alone->address, span_of(alone), alone->stream, false,
                                     alone->private_pool},
                          &blocks[next++], 1);
            continue;
        }
        th_range range = end.ranges.items[r++];
        size_t count = 0;
        while (next + count < end.blocks.count &&
               blocks[next + count].block.address - range.address < range.size)
            count++;
        write_segment(w, range, count ? &blocks[next] : NULL, count);
        next += count;
    }
    th_moment_release(&end);
}

/* PyTorch has no step marks, but it notes the calls of an optimizer. */
static void write_steps(writer *w) {
    th_pickler *p = &w->pickler;
    for (size_t i = 0; i < 2 * w->step_ends_ns.count; i++) {
        th_pickle_open_dict(p);
        th_pickle_text(p, "name", "Optimizer.step#tallyheap.step");
        th_pickle_text(p, "stage", i % 2 ? "END" : "START");
        th_pickle_number(p, "device", w->device);
        th_pickle_number(p, "time_us", w->step_ends_ns.items[i / 2] / 1000);
        th_pickle_close_dict(p);
        th_pickle_append(p);
    }
}

void th_export_snapshot(FILE *out, const th_trace *trace) {
    writer w = {.pickler = th_pickler_start(out, &trace->names),
                .device = th_min(trace->device, MAX_DEVICE),
                .next_address = FIRST_MADE_UP_ADDRESS};
    th_pickler *p = &w.pickler;
    th_pickle_open_dict(p);
    th_pickle_word(p, "device_traces");
    th_pickle_list(p);
    for (uint64_t other = 0; other < w.device; other++) {
        th_pickle_list(p);
        th_pickle_append(p);
    }
    th_pickle_list(p);
    th_walk walk = th_walk_start(trace, "Writing");
    while (th_walk_advance(&walk))
        write_event(&w, &walk);
    th_pickle_append(p);
    th_pickle_word(p, "segments");
    th_pickle_list(p);
    write_segments(&w, &walk);
    th_pickle_word(p, "external_annotations");
    th_pickle_list(p);
    write_steps(&w);
    th_pickle_close_dict(p);
    th_pickler_finish(p);
    th_walk_release(&walk);
    free(w.places.items);
    free(w.step_ends_ns.items);
}
