#include "analysis/read/snapshot_trace.h"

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
    return entry->action == TH_SNAPSHOT_ALLOC || entry->action == TH_SNAPSHOT_FREE;
}

static void allocate(builder *b, th_event_kind kind, th_trace_block block, size_t position) {
    size_t id = th_trace_add_block(b->trace, block);
    th_trace_add_event(b->trace, kind, id, position);
    th_key_map_set(&b->latest, block.address, id);
    b->is_live[id] = true;
}

static int by_address(const void *a, const void *b) {
    return TH_COMPARE(((const th_trace_block *)a)->address, ((const th_trace_block *)b)->address);
}

/* Undoing the history leaves the blocks whose first mention is a free, and the final blocks that it
 * never mentions. Returns their bytes. */
static uint64_t inherit(builder *b, const th_snapshot *snapshot) {
    TH_ARRAY(th_trace_block) inherited = {0};
    th_key_map seen = {0};
    for (size_t i = 0; i < snapshot->history.count; i++) {
        const th_snapshot_entry *entry = &snapshot->history.items[i];
        if (!is_about_a_block(entry) || th_key_map_get(&seen, entry->block.address) != TH_NOWHERE)
            continue;
        th_key_map_set(&seen, entry->block.address, i);
        if (entry->action == TH_SNAPSHOT_FREE)
            TH_APPEND(inherited, entry->block);
    }
    for (size_t i = 0; i < snapshot->final_blocks.count; i++) {
        th_trace_block block = snapshot->final_blocks.items[i];
        if (th_key_map_get(&seen, block.address) == TH_NOWHERE)
            TH_APPEND(inherited, block);
        th_key_map_set(&seen, block.address, i);
    }
    th_sort(inherited.items, inherited.count, sizeof *inherited.items, by_address);
    uint64_t bytes = 0;
    for (size_t i = 0; i < inherited.count; i++) {
        allocate(b, TH_EVENT_INHERIT, inherited.items[i], 0);
        bytes += inherited.items[i].size;
    }
    th_key_map_release(&seen);
    free(inherited.items);
    return bytes;
}

static void apply(builder *b, const th_snapshot_entry *entry) {
    uint64_t address = entry->block.address;
    size_t id = th_key_map_get(&b->latest, address);
    bool was_live = id != TH_NOWHERE && b->is_live[id];
    if (was_live) {
        th_trace_add_event(b->trace, TH_EVENT_FREE, id, entry->position);
        b->is_live[id] = false;
    }
    if (entry->action == TH_SNAPSHOT_ALLOC) {
        if (was_live)
            note(b, ALLOCATED_TWICE, address);
        allocate(b, TH_EVENT_ALLOC, entry->block, entry->position);
    } else if (!was_live) {
        note(b, FREED_TWICE, address);
    } else if (b->trace->blocks.items[id].size != entry->block.size) {
        note(b, SIZE_DIFFERS, address);
    }
}

static void compare_with_final_state(builder *b, const th_snapshot *snapshot) {
    const th_trace *trace = b->trace;
    bool *is_listed = th_zeroed(trace->blocks.count, sizeof *is_listed);
    for (size_t i = 0; i < snapshot->final_blocks.count; i++) {
        th_trace_block block = snapshot->final_blocks.items[i];
        size_t id = th_key_map_get(&b->latest, block.address);
        if (is_listed[id])
            note(b, LISTED_TWICE, block.address);
        else if (!b->is_live[id])
            note(b, LIVE_AFTER_FREE, block.address);
        else if (trace->blocks.items[id].size != block.size)
            note(b, SIZE_DIFFERS, block.address);
        is_listed[id] = true;
    }
    for (size_t id = 0; id < trace->blocks.count; id++)
        if (b->is_live[id] && !is_listed[id])
            note(b, VANISHED, trace->blocks.items[id].address);
    free(is_listed);
}

/* Undoes the segment events, from the final state back. */
static void find_recording(const th_snapshot *snapshot, uint64_t inherited_bytes, th_trace *trace) {
    uint64_t committed = snapshot->final_committed_bytes, peak = committed;
    for (size_t i = snapshot->history.count; i-- > 0;) {
        const th_snapshot_entry *entry = &snapshot->history.items[i];
        if (entry->action == TH_SNAPSHOT_COMMIT)
            committed -= entry->block.size;
        else if (entry->action == TH_SNAPSHOT_DECOMMIT)
            committed += entry->block.size;
        if (committed > TH_TRACE_MAX_BYTES) { /* or it wrapped below zero */
            th_trace_warn(trace,
                          "the snapshot contradicts itself: the segment events from entry %zu on "
                          "cannot lead to its final segments; what the recorded allocator held is "
                          "unknown",
                          entry->position);
            return;
        }
        peak = th_max(peak, committed);
    }
    trace->recording = (th_recording){true, peak, committed - th_min(committed, inherited_bytes)};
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

void th_trace_from_snapshot(const th_snapshot *snapshot, th_trace *trace) {
    trace->format = TH_FORMAT_SNAPSHOT;
    trace->device = snapshot->device;
    trace->device_count = snapshot->device_count;
    size_t most_blocks = snapshot->history.count + snapshot->final_blocks.count;
    builder b = {.trace = trace, .is_live = th_zeroed(most_blocks, sizeof(bool))};
    b.found[UNEVEN_SEGMENT].count = snapshot->uneven_segments;
    b.found[UNEVEN_SEGMENT].first_address = snapshot->first_uneven_segment;

    uint64_t inherited_bytes = inherit(&b, snapshot);
    for (size_t i = 0; i < snapshot->history.count; i++)
        if (is_about_a_block(&snapshot->history.items[i]))
            apply(&b, &snapshot->history.items[i]);
    if (snapshot->has_final_state) {
        compare_with_final_state(&b, snapshot);
        find_recording(snapshot, inherited_bytes, trace);
    } else {
        th_trace_warn(trace, "the snapshot has no 'segments', so blocks that were live throughout "
                             "its history are missing");
    }
    warn_of_contradictions(&b);
    th_key_map_release(&b.latest);
    free(b.is_live);
}
