#include "analysis/read/snapshot_gaps.h"

/* A kind of entry counts as skipped after this many signs of it. Fewer may be a slip in a file that
 * somebody wrote or edited. */
enum { MIN_REPEATS = 3 };

static size_t count_of(const th_snapshot *snapshot, th_event_kind kind) {
    size_t count = 0;
    for (size_t i = 0; i < snapshot->history.count; i++)
        count += snapshot->history.items[i].kind == kind;
    return count;
}

/* How often entries of this kind name an address that an earlier one named. */
static size_t count_repeats(const th_snapshot *snapshot, th_event_kind kind) {
    th_key_map seen = {0};
    for (size_t i = 0; i < snapshot->history.count; i++)
        if (snapshot->history.items[i].kind == kind)
            th_key_map_set(&seen, snapshot->history.items[i].block.address, i);
    size_t repeats = count_of(snapshot, kind) - seen.count;
    th_key_map_release(&seen);
    return repeats;
}

static th_key_map final_addresses(const th_snapshot *snapshot) {
    th_key_map addresses = {0};
    for (size_t i = 0; i < snapshot->final_blocks.count; i++)
        th_key_map_set(&addresses, snapshot->final_blocks.items[i].block.address, i);
    return addresses;
}

/* Each request to free completes at once, unless the final state still has the block. */
static size_t complete_frees(th_snapshot *snapshot) {
    th_key_map final = final_addresses(snapshot);
    size_t completed = 0;
    for (size_t i = snapshot->history.count; i-- > 0;) {
        th_snapshot_entry *entry = &snapshot->history.items[i];
        if (entry->kind != TH_EVENT_ALLOC && entry->kind != TH_EVENT_RETIRE)
            continue;
        if (th_key_map_take(&final, entry->block.address) == TH_NOWHERE &&
            entry->kind == TH_EVENT_RETIRE) {
            entry->kind = TH_EVENT_FREE;
            completed++;
        }
    }
    th_key_map_release(&final);
    return completed;
}

/* Of the allocations of a history without frees, those that the final state no longer has. */
static size_t count_vanished(const th_snapshot *snapshot) {
    th_key_map final = final_addresses(snapshot);
    size_t vanished = 0;
    for (size_t i = 0; i < snapshot->history.count; i++)
        vanished += snapshot->history.items[i].kind == TH_EVENT_ALLOC &&
                    th_key_map_take(&final, snapshot->history.items[i].block.address) == TH_NOWHERE;
    th_key_map_release(&final);
    return vanished;
}

static const char *find_missing_half(const th_snapshot *snapshot) {
    if (!count_of(snapshot, TH_EVENT_ALLOC))
        return count_repeats(snapshot, TH_EVENT_FREE) >= MIN_REPEATS ? "allocations" : NULL;
    if (count_of(snapshot, TH_EVENT_FREE) || !snapshot->final_segments.count)
        return NULL;
    return count_vanished(snapshot) >= MIN_REPEATS ? "frees" : NULL;
}

/* Drops the history but for its failures. The final state is not that of the failure, so the
 * device's free memory is dropped too: together they would give a false verdict. */
static void keep_failures_alone(th_snapshot *snapshot) {
    size_t kept = 0;
    for (size_t i = 0; i < snapshot->history.count; i++)
        if (snapshot->history.items[i].kind == TH_EVENT_OOM)
            snapshot->history.items[kept++] = snapshot->history.items[i];
    snapshot->history.count = kept;
    snapshot->step_ends_ns.count = 0;
    snapshot->last_oom.device_free_bytes = TALLY_UNSET;
}

void th_mend_skipped_actions(th_snapshot *snapshot, th_trace *trace) {
    if (!snapshot->has_final_state)
        return;
    if (!count_of(snapshot, TH_EVENT_FREE) && complete_frees(snapshot))
        th_trace_warn(trace,
                      "the history was recorded without free_completed, so a block counts as free "
                      "from its free_requested, even if another stream still used it");
    const char *missing = find_missing_half(snapshot);
    if (!missing)
        return;
    keep_failures_alone(snapshot);
    th_trace_warn(trace,
                  "the history was recorded without %s, so it cannot give a peak or a leak; all "
                  "figures are those of the final state. Record without skip_actions",
                  missing);
}
