#include "analysis/model/walk.h"
#include "analysis/replay/replay.h"

/* From a block of the walk to the one kept. */
typedef TH_ARRAY(size_t) block_numbers;

static void keep_block(th_trace *kept, block_numbers *numbers, th_trace_event event,
                       th_trace_block block) {
    while (numbers->count <= event.block)
        TH_APPEND(*numbers, 0);
    numbers->items[event.block] = th_trace_add(kept, event, block);
}

/* Returns the peak on the way. */
static uint64_t skip_to(th_walk *walk, uint64_t position, th_trace *kept, block_numbers *numbers) {
    uint64_t peak = 0;
    while (walk->position < position && th_walk_advance(walk))
        peak = th_max(peak, walk->levels.requested + walk->levels.rounding);
    for (size_t i = 0; i < walk->held.count; i++)
        if (walk->held.items[i].state != TH_BLOCK_FREE)
            keep_block(kept, numbers, (th_trace_event){.kind = TH_EVENT_INHERIT, .block = i},
                       walk->held.items[i].block);
    return peak;
}

uint64_t th_prepare_replay(th_trace *trace, bool grant_failed_request) {
    th_trace kept = {0};
    block_numbers numbers = {0};
    th_walk walk = th_walk_start(trace, "Loading");
    uint64_t skipped_peak = 0;
    if (grant_failed_request && trace->last_oom_position > TH_EVENTS_BEFORE_FAILURE)
        skipped_peak =
            skip_to(&walk, trace->last_oom_position - TH_EVENTS_BEFORE_FAILURE, &kept, &numbers);
    uint64_t peak = walk.levels.requested;
    while (th_walk_advance(&walk)) {
        th_trace_event event = walk.event;
        peak = th_max(peak, walk.levels.requested);
        if (th_event_allocates(event.kind)) {
            keep_block(&kept, &numbers, event, walk.block);
        } else if (event.kind == TH_EVENT_FREE && event.block < numbers.count) {
            event.block = numbers.items[event.block];
            th_trace_add_event(&kept, event);
        } else if (grant_failed_request && walk.position == trace->last_oom_position) {
            event.kind = TH_EVENT_ALLOC;
            th_trace_add(&kept, event, walk.block);
            peak = th_max(peak, walk.levels.requested + walk.block.size);
            break;
        }
    }
    th_walk_release(&walk);
    free(numbers.items);
    th_trace_drop_events(trace);
    trace->blocks = kept.blocks;
    trace->events = kept.events;
    trace->peak_requested_bytes = peak;
    return skipped_peak;
}
