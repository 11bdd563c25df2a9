#include "analysis/read/snapshot_trace.h"

#include "analysis/model/walk.h"
#include "analysis/read/snapshot_gaps.h"
#include "analysis/support/key_map.h"

#include <inttypes.h>
#include <stdlib.h>

typedef enum contradiction {
    UNEVEN_SEGMENT,
    ALLOCATED_TWICE,
    FREED_TWICE,
    SIZE_DIFFERS,
    LISTED_TWICE,
    LIVE_AFTER_FREE,
    VANISHED,
    CONTRADICTION_COUNT
} contradiction;

static const struct {
    const char *noun, *fault, *remedy;
} WORDING[CONTRADICTION_COUNT] = {
    [UNEVEN_SEGMENT] = {"segment", "whose blocks do not add up to total_size",
                        "blocks are taken as listed"},
    [ALLOCATED_TWICE] = {"allocation", "at an address that is still live",
                         "the older block is freed first"},
    [FREED_TWICE] = {"free", "of a block that is already free", "such a free is skipped"},
    [SIZE_DIFFERS] = {"block", "whose size changes after its allocation", "the first size counts"},
    [LISTED_TWICE] = {"block", "listed at an address that another block has", "the first counts"},
    [LIVE_AFTER_FREE] = {"block", "freed by the history but live in the final segments",
                         "the history counts"},
    [VANISHED] = {"block", "never freed by the history but absent from the final segments",
                  "such a block stays live to the end"},
};

typedef struct builder {
    th_trace *trace;
    th_key_map latest; /* from an address to the last block there */
    bool *is_live;     /* by block */
    bool knows_committed;
    uint64_t committed;
    size_t next_step;
    struct {
        size_t count;
        uint64_t first_address;
    } found[CONTRADICTION_COUNT];
} builder;

static void note(builder *b, contradiction kind, uint64_t address) {
    if (b->found[kind].count++ == 0)
        b->found[kind].first_address = address;
}

static bool is_about_a_block(const th_snapshot_entry *entry) {
    return entry->kind == TH_EVENT_ALLOC || entry->kind == TH_EVENT_FREE;
}

static th_trace_event event_of(const th_snapshot_entry *entry, th_event_kind kind, size_t block) {
    return (th_trace_event){kind, block, entry->position, entry->time_ns};
}

static size_t allocate(builder *b, th_event_kind kind, const th_snapshot_entry *entry) {
    size_t id = th_trace_add(b->trace, event_of(entry, kind, 0), entry->block);
    th_key_map_set(&b->latest, entry->block.address, id);
    b->is_live[id] = true;
    return id;
}

static int by_address(const void *a, const void *b) {
    return TH_COMPARE(((const th_snapshot_entry *)a)->block.address,
                      ((const th_snapshot_entry *)b)->block.address);
}

/* Undoing the history leaves the blocks whose first mention is a free, and the final blocks that it
 * never mentions. */
static void inherit(builder *b, const th_snapshot *snapshot) {
    TH_ARRAY(th_snapshot_entry) inherited = {0};
    th_key_map seen = {0};
    for (size_t i = 0; i < snapshot->history.count; i++) {
        const th_snapshot_entry *entry = &snapshot->history.items[i];
        if (!is_about_a_block(entry) || th_key_map_get(&seen, entry->block.address) != TH_NOWHERE)
            continue;
        th_key_map_set(&seen, entry->block.address, i);
        if (entry->kind == TH_EVENT_FREE)
            TH_APPEND(inherited, (th_snapshot_entry){.block = entry->block});
    }
    for (size_t i = 0; i < snapshot->final_blocks.count; i++) {
        const th_snapshot_entry *entry = &snapshot->final_blocks.items[i];
        if (th_key_map_get(&seen, entry->block.address) == TH_NOWHERE)
            TH_APPEND(inherited, *entry);
        th_key_map_set(&seen, entry->block.address, i);
    }
    th_sort(inherited.items, inherited.count, sizeof *inherited.items, by_address);
    for (size_t i = 0; i < inherited.count; i++) {
        const th_snapshot_entry *entry = &inherited.items[i];
        size_t id = allocate(b, TH_EVENT_INHERIT, entry);
        /* With a history, its entries say when the block became pending. */
        if (entry->kind == TH_EVENT_RETIRE && !snapshot->history.count)
            th_trace_add_event(b->trace, event_of(entry, TH_EVENT_RETIRE, id));
    }
    th_key_map_release(&seen);
    free(inherited.items);
}

static void apply_to_block(builder *b, const th_snapshot_entry *entry) {
    uint64_t address = entry->block.address;
    size_t id = th_key_map_get(&b->latest, address);
    bool was_live = id != TH_NOWHERE && b->is_live[id];
    if (entry->kind == TH_EVENT_RETIRE) {
        if (was_live)
            th_trace_add_event(b->trace, event_of(entry, TH_EVENT_RETIRE, id));
        return;
    }
    if (was_live) {
        th_trace_add_event(b->trace, event_of(entry, TH_EVENT_FREE, id));
        b->is_live[id] = false;
    }
    if (entry->kind == TH_EVENT_ALLOC) {
        if (was_live)
            note(b, ALLOCATED_TWICE, address);
        allocate(b, TH_EVENT_ALLOC, entry);
    } else if (!was_live) {
        note(b, FREED_TWICE, address);
    } else if (b->trace->blocks.items[id].size != entry->block.size) {
        note(b, SIZE_DIFFERS, address);
    }
}

static void state_committed(builder *b, const th_snapshot_entry *entry) {
    if (b->knows_committed)
        th_trace_add(b->trace, event_of(entry, TH_EVENT_COMMITTED, 0),
                     (th_trace_block){.size = b->committed});
}

static void apply(builder *b, const th_snapshot_entry *entry) {
    if (is_about_a_block(entry) || entry->kind == TH_EVENT_RETIRE) {
        apply_to_block(b, entry);
        return;
    }
    th_trace_add(b->trace, event_of(entry, entry->kind, 0), entry->block);
    if (entry->kind != TH_EVENT_OOM) {
        b->committed += entry->kind == TH_EVENT_UNMAP ? -entry->block.size : entry->block.size;
        state_committed(b, entry);
    }
}

static void end_steps_before(builder *b, const th_snapshot *snapshot, uint64_t time_ns) {
    uint64_t start_ns = snapshot->history.count ? snapshot->history.items[0].time_ns : 0;
    for (; b->next_step < snapshot->step_ends_ns.count; b->next_step++) {
        th_trace_event end = {TH_EVENT_STEP, .time_ns = snapshot->step_ends_ns.items[b->next_step]};
        if (end.time_ns >= time_ns)
            break;
        if (start_ns && end.time_ns >= start_ns)
            th_trace_add(b->trace, end, (th_trace_block){0});
    }
}

static void compare_with_final_state(builder *b, const th_snapshot *snapshot) {
    th_trace *trace = b->trace;
    bool *is_listed = th_zeroed(trace->blocks.count, sizeof *is_listed);
    for (size_t i = 0; i < snapshot->final_blocks.count; i++) {
        th_trace_block block = snapshot->final_blocks.items[i].block;
        size_t id = th_key_map_get(&b->latest, block.address);
        if (is_listed[id])
            note(b, LISTED_TWICE, block.address);
        else if (!b->is_live[id])
            note(b, LIVE_AFTER_FREE, block.address);
        else if (trace->blocks.items[id].size != block.size)
            note(b, SIZE_DIFFERS, block.address);
        else /* the history has only the requested size */
            trace->blocks.items[id].rounding = block.rounding;
        is_listed[id] = true;
    }
    for (size_t id = 0; id < trace->blocks.count; id++)
        if (b->is_live[id] && !is_listed[id])
            note(b, VANISHED, trace->blocks.items[id].address);
    free(is_listed);
}

/* Undoes the segment events, from the final state back, and states what is left. */
static void inherit_segments(builder *b, th_snapshot *snapshot) {
    th_ranges *ranges = &snapshot->final_segments;
    b->committed = snapshot->final_committed_bytes;
    for (size_t i = snapshot->history.count; i-- > 0;) {
        th_snapshot_entry *entry = &snapshot->history.items[i];
        th_trace_block *range = &entry->block;
        /* Older releases name the pool of a final segment, but not that of an entry. */
        const th_range *around = th_ranges_find(ranges, range->address);
        if (around && entry->kind != TH_EVENT_OOM)
            range->private_pool = around->private_pool;
        bool is_possible = true;
        if (entry->kind == TH_EVENT_SEGMENT || entry->kind == TH_EVENT_MAP) {
            is_possible = around || !range->size;
            b->committed -= range->size;
            th_ranges_remove(ranges, range->address, range->size);
        } else if (entry->kind == TH_EVENT_UNMAP) {
            is_possible = !around || !range->size;
            b->committed += range->size;
            th_ranges_add(ranges, (th_range){range->address, range->size, range->stream,
                                             entry->was_mapped, range->private_pool});
        }
        if (!is_possible || b->committed > TH_TRACE_MAX_BYTES) { /* or it wrapped below zero */
            th_trace_warn(b->trace,
                          "the snapshot contradicts itself: the segment events from entry %" PRIu32
                          " on "
                          "cannot lead to its final segments; what the recorded allocator held is "
                          "unknown",
                          entry->position);
            return;
        }
    }
    b->knows_committed = true;
    state_committed(b, &(th_snapshot_entry){0});
    for (size_t i = 0; i < ranges->count; i++) {
        const th_range *range = &ranges->items[i];
        th_trace_add(b->trace,
                     (th_trace_event){.kind = range->is_mapped ? TH_EVENT_MAP : TH_EVENT_SEGMENT},
                     (th_trace_block){.size = range->size,
                                      .stream = range->stream,
                                      .address = range->address,
                                      .private_pool = range->private_pool});
    }
}

static void warn_of_contradictions(const builder *b) {
    for (size_t kind = 0; kind < CONTRADICTION_COUNT; kind++) {
        size_t count = b->found[kind].count;
        if (count)
            th_trace_warn(b->trace,
                          "the snapshot contradicts itself: %zu %s%s %s (first at 0x%" PRIx64
                          "); %s",
                          count, WORDING[kind].noun, th_plural(count), WORDING[kind].fault,
                          b->found[kind].first_address, WORDING[kind].remedy);
    }
}

static void build_trace(th_snapshot *snapshot, th_trace *trace) {
    th_mend_skipped_actions(snapshot, trace);
    trace->format = TH_FORMAT_SNAPSHOT;
    trace->device_count = snapshot->device_count;
    trace->last_oom = snapshot->last_oom;
    trace->names = snapshot->names;
    snapshot->names = (th_trace_names){0};
    if (snapshot->device == TH_PINNED_DEVICE)
        trace->device_name = th_names_add_text(&trace->names, TH_SLICE(TH_PINNED_NAME));
    else
        trace->device = snapshot->device;
    /* Undoing an entry adds two ranges at most, and applying it two blocks. */
    size_t most_blocks = 4 * snapshot->history.count + snapshot->final_blocks.count +
                         snapshot->final_segments.count + snapshot->step_ends_ns.count + 1;
    builder b = {.trace = trace, .is_live = th_zeroed(most_blocks, sizeof(bool))};
    b.found[UNEVEN_SEGMENT].count = snapshot->uneven_segments;
    b.found[UNEVEN_SEGMENT].first_address = snapshot->first_uneven_segment;

    if (snapshot->has_final_state)
        inherit_segments(&b, snapshot);
    inherit(&b, snapshot);
    for (size_t i = 0; i < snapshot->history.count; i++) {
        end_steps_before(&b, snapshot, snapshot->history.items[i].time_ns);
        apply(&b, &snapshot->history.items[i]);
    }
    end_steps_before(&b, snapshot, UINT64_MAX);
    if (snapshot->has_final_state) {
        compare_with_final_state(&b, snapshot);
    } else {
        th_trace_warn(trace, "the snapshot has no 'segments', so blocks that were live throughout "
                             "its history are missing");
    }
    if (snapshot->strange_entries)
        th_trace_warn(trace,
                      "the history has an unknown action with a size %zu time%s (first '%s'); such "
                      "an entry is skipped",
                      snapshot->strange_entries, th_plural(snapshot->strange_entries),
                      snapshot->first_strange_action.text);
    warn_of_contradictions(&b);
    th_key_map_release(&b.latest);
    free(b.is_live);
}

static th_pinned_memory measure_pinned(th_snapshot *snapshot) {
    th_trace trace = {0};
    th_pinned_memory pinned = {0};
    build_trace(snapshot, &trace);
    for (th_walk walk = th_walk_start(&trace, "Measuring"); th_walk_next(&walk);) {
        pinned.end_bytes = th_min(walk.levels.requested, TH_TRACE_MAX_BYTES);
        pinned.peak_bytes = th_max(pinned.peak_bytes, pinned.end_bytes);
        if (walk.event.kind == TH_EVENT_INHERIT)
            pinned.start_bytes = pinned.end_bytes;
    }
    th_trace_release(&trace);
    return pinned;
}

void th_trace_from_snapshot(th_snapshot *snapshot, th_trace *trace) {
    for (size_t i = 0; i < snapshot->other_failed_devices.count; i++)
        th_trace_warn(trace, "device %" PRIu64 " ran out of memory; --device shows it",
                      snapshot->other_failed_devices.items[i]);
    for (size_t i = 0; snapshot->denies_expandable && i < snapshot->final_segments.count; i++)
        trace->has_other_allocator |= snapshot->final_segments.items[i].is_mapped;
    build_trace(snapshot, trace);
    if (snapshot->pinned) {
        trace->pinned = measure_pinned(snapshot->pinned);
        trace->pinned.device_name = th_names_add_text(&trace->names, TH_SLICE(TH_PINNED_NAME));
    }
}
