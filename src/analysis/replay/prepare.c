#include "analysis/model/walk.h"
#include "analysis/replay/replay.h"

void th_prepare_replay(th_trace *trace, bool grant_failed_request) {
    th_trace kept = {0};
    TH_ARRAY(size_t) numbers = {0}; /* from a block of the walk to the one kept */
    uint64_t peak = 0;
    th_walk walk = th_walk_start(trace, "Loading");
    while (th_walk_advance(&walk)) {
        th_trace_event event = walk.event;
        peak = th_max(peak, walk.levels.requested);
        if (th_event_allocates(event.kind)) {
            while (numbers.count <= event.block)
                TH_APPEND(numbers, 0);
            numbers.items[event.block] = th_trace_add(&kept, event, walk.block);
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
}
