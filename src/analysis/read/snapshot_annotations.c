#include "analysis/read/snapshot_annotations.h"

enum { MAX_NAME_BYTES = 1024 };

/* Annotations and entries both come in the order of time. */
static void pass_until(th_snapshot *snapshot, size_t *next, uint64_t time_ns, th_phase phase) {
    for (; *next < snapshot->history.count && snapshot->history.items[*next].time_ns <= time_ns;
         ++*next)
        if (snapshot->history.items[*next].time_ns)
            snapshot->history.items[*next].block.phase = (uint8_t)phase;
}

/* A step ends with each call of the first optimizer that the annotations name. */
void th_read_snapshot_annotations(th_value annotations, th_snapshot *snapshot) {
    const th_slice any_optimizer = TH_SLICE("Optimizer.step#");
    th_slice leader = any_optimizer;
    size_t next = 0, depth = 0;
    for (size_t i = 0; i < th_value_length(annotations); i++) {
        th_value note = annotations.container->items[i];
        if (!th_is_snapshot_record(note))
            continue;
        th_slice name = th_value_text(th_value_get(note, "name"));
        if (name.size > MAX_NAME_BYTES || !th_slice_starts(name, any_optimizer))
            continue;
        uint64_t time_ns = th_snapshot_time_of(note);
        pass_until(snapshot, &next, time_ns, depth ? TH_PHASE_OPTIMIZER : TH_PHASE_UNKNOWN);
        if (!th_slice_is(th_value_text(th_value_get(note, "stage")), "END")) {
            depth++;
            continue;
        }
        depth -= depth > 0;
        if (th_slice_starts(name, leader)) {
            leader = name;
            TH_APPEND(snapshot->step_ends_ns, time_ns);
        }
    }
    pass_until(snapshot, &next, UINT64_MAX, depth ? TH_PHASE_OPTIMIZER : TH_PHASE_UNKNOWN);
}
