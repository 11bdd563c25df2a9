#include "analysis/answer/failure.h"

#include "analysis/replay/replay.h"

/* PyTorch asks the driver for up to this much more than the request. */
#define SEGMENT_SLACK (20 * TH_MIB)

static int64_t judge(const tally_oom *oom) {
    if (oom->device_free_bytes == TALLY_UNSET || oom->cached_bytes == TALLY_UNSET)
        return 0;
    int64_t lacking = oom->request_bytes - oom->device_free_bytes;
    if (lacking + (int64_t)SEGMENT_SLACK <= 0)
        return TALLY_OOM_OVER_LIMIT;
    if (lacking <= oom->cached_bytes && oom->cached_bytes > 0)
        return TALLY_OOM_FRAGMENTED;
    return lacking > 0 && lacking <= oom->cached_bytes + oom->pending_bytes ? TALLY_OOM_PENDING
                                                                            : TALLY_OOM_FULL;
}

th_failure th_failure_at(const th_walk *walk) {
    const th_levels *levels = &walk->levels;
    th_failure failure = {.moment = th_moment_of(walk),
                          .oom = walk->trace->last_oom,
                          .min_capacity_bytes = TALLY_UNSET};
    tally_oom *oom = &failure.oom;
    if (oom->committed_bytes == TALLY_UNSET && walk->trace->recording.is_known) {
        th_split split = th_split_levels(levels);
        oom->allocated_bytes = (int64_t)(split.live + split.rounding);
        oom->pending_bytes = (int64_t)split.pending;
        oom->cached_bytes = (int64_t)split.cached;
        oom->committed_bytes = (int64_t)levels->committed;
        oom->verdict = oom->verdict ? oom->verdict : judge(oom);
    }
    failure.needed_bytes =
        levels->requested - levels->retired + levels->rounding + walk->block.size;
    return failure;
}

void th_failure_find_capacity(th_failure *failure, th_trace *trace) {
    if (!trace->oom_count)
        return;
    uint64_t recorded_peak = trace->peak_requested_bytes, capacity;
    th_message error;
    uint64_t earlier_peak = th_round_up(th_prepare_replay(trace, true), TH_MIB);
    th_replay_options options = {.virtual_memory = true, .passes = 1, .lag = TH_DEFAULT_LAG};
    if (th_find_capacity(trace, options, &capacity, &error))
        failure->min_capacity_bytes = (int64_t)th_max(capacity, earlier_peak);
    th_trace_drop_events(trace);
    trace->peak_requested_bytes = recorded_peak;
}

void th_failure_release(th_failure *failure) {
    th_moment_release(&failure->moment);
}
