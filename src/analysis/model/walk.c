#include "analysis/model/walk.h"

#include "analysis/model/loops.h"
#include "analysis/support/progress.h"

#include <stdlib.h>

enum { EVENTS_PER_PROGRESS = 1 << 16 };

th_split th_split_levels(const th_levels *levels) {
    th_split split = {.live = levels->requested - levels->retired};
    uint64_t rest = levels->committed - th_min(levels->committed, split.live);
    split.rounding = th_min(rest, levels->rounding);
    rest -= split.rounding;
    split.pending =
        th_min(rest, levels->retired + levels->retired_rounding + levels->freed_pending);
    split.cached = rest - split.pending;
    return split;
}

th_walk th_walk_start(const th_trace *trace, const char *activity) {
    if (trace->source)
        trace->source->rewind(trace->source);
    return (th_walk){.trace = trace, .activity = activity};
}

static bool fetch(th_walk *walk) {
    const th_trace *trace = walk->trace;
    if (trace->source)
        return trace->source->next(trace->source, &walk->event, &walk->block);
    if (walk->next_stored == trace->events.count)
        return false;
    walk->event = trace->events.items[walk->next_stored++];
    walk->block = trace->blocks.items[walk->event.block];
    return true;
}

static bool fetch_wanted(th_walk *walk) {
    const th_loops *loops = walk->trace->loops;
    bool has_event = fetch(walk);
    while (has_event && walk->event.kind == TH_EVENT_STEP && loops && loops->ignores_marks)
        has_event = fetch(walk);
    return has_event;
}

/* Puts the end of a step in front of the allocation that starts the next. */
static void mark_inferred_step(th_walk *walk) {
    const th_loop *steps = &walk->trace->loops->steps;
    walk->has_deferred = walk->event.kind == TH_EVENT_ALLOC && walk->steps_done < steps->count &&
                         steps->ends[walk->steps_done] == walk->allocs + 1;
    if (walk->has_deferred) {
        walk->deferred = walk->event;
        walk->event.kind = TH_EVENT_STEP;
    }
}

static void allocate(th_walk *walk) {
    while (walk->held.count <= walk->event.block)
        TH_APPEND(walk->held, (th_held_block){0});
    uint64_t number = walk->event.kind == TH_EVENT_ALLOC ? ++walk->allocs : 0;
    walk->held.items[walk->event.block] = (th_held_block){walk->block, TH_BLOCK_LIVE, number};
    walk->live_blocks++;
    walk->levels.requested += walk->block.size;
    walk->levels.rounding += walk->block.rounding;
}

static void let_go(th_walk *walk) {
    th_levels *levels = &walk->levels;
    th_held_block *held = &walk->held.items[walk->event.block];
    const th_trace_block *block = &held->block;
    walk->block = *block;
    if (held->state == TH_BLOCK_RETIRED) {
        levels->retired -= block->size;
        levels->retired_rounding -= block->rounding;
    } else {
        levels->rounding -= block->rounding;
    }
    if (walk->event.kind == TH_EVENT_RETIRE) {
        levels->retired += block->size;
        levels->retired_rounding += block->rounding;
        held->state = TH_BLOCK_RETIRED;
    } else {
        levels->requested -= block->size;
        walk->live_blocks--;
        held->state = TH_BLOCK_FREE;
    }
}

static void relabel(th_walk *walk) {
    th_trace_block *held = &walk->held.items[walk->event.block].block;
    th_trace_block new = walk->block;
    walk->block = *held;
    if (walk->event.kind == TH_EVENT_TAG) {
        held->tag = new.tag;
    } else {
        held->kind = new.kind;
        held->module = new.module;
    }
}

static void unmap(th_walk *walk) {
    const th_range *range = th_ranges_find(&walk->ranges, walk->block.address);
    walk->was_mapped = range && range->is_mapped;
    th_ranges_remove(&walk->ranges, walk->block.address, walk->block.size);
}

static void apply(th_walk *walk) {
    const th_trace_block *block = &walk->block;
    switch (walk->event.kind) {
    case TH_EVENT_INHERIT:
    case TH_EVENT_ALLOC:
        allocate(walk);
        break;
    case TH_EVENT_FREE:
    case TH_EVENT_RETIRE:
        let_go(walk);
        break;
    case TH_EVENT_TAG:
    case TH_EVENT_KIND:
        relabel(walk);
        break;
    case TH_EVENT_COMMITTED:
        walk->levels.committed = block->size;
        break;
    case TH_EVENT_PENDING:
        walk->levels.freed_pending = block->size;
        break;
    case TH_EVENT_SEGMENT:
    case TH_EVENT_MAP:
        th_ranges_add(&walk->ranges,
                      (th_range){block->address, block->size, block->stream,
                                 walk->event.kind == TH_EVENT_MAP, block->private_pool});
        break;
    case TH_EVENT_UNMAP:
        unmap(walk);
        break;
    case TH_EVENT_STEP:
        walk->steps_done++;
        break;
    case TH_EVENT_OOM:
        break;
    }
}

bool th_walk_advance(th_walk *walk) {
    if (walk->has_deferred) {
        walk->event = walk->deferred;
        walk->has_deferred = false;
    } else if (!fetch_wanted(walk)) {
        return false;
    } else if (walk->trace->anchor.is_set) {
        mark_inferred_step(walk);
    }
    apply(walk);
    if (++walk->position % EVENTS_PER_PROGRESS == 0)
        th_progress_show(walk->activity, walk->position, walk->trace->end_position);
    return true;
}

void th_walk_release(th_walk *walk) {
    th_progress_clear();
    free(walk->held.items);
    free(walk->ranges.items);
    *walk = (th_walk){0};
}

bool th_walk_next(th_walk *walk) {
    if (th_walk_advance(walk))
        return true;
    th_walk_release(walk);
    return false;
}
