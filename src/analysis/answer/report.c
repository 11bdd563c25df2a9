#include "analysis/answer/report.h"

#include "analysis/answer/steps.h"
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

static th_failure failure_at(const th_walk *walk) {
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

void th_make_report(th_trace *trace, th_report *report) {
    th_infer_steps(trace);
    *report = (th_report){.trace = trace, .sites = th_sites_start(trace)};
    report->growth = th_growth_start(&report->sites);
    th_levels *fullest = &report->at_peak_committed;
    th_walk walk = th_walk_start(trace, "Analysing");
    while (th_walk_advance(&walk)) {
        th_growth_observe(&report->growth, &walk);
        th_timeline_observe(&report->timeline, &walk);
        if (walk.position == trace->peak_position)
            report->peak = th_moment_of(&walk);
        if (walk.position == trace->last_oom_position)
            report->failure = failure_at(&walk);
        if (walk.levels.committed == trace->recording.peak_committed_bytes &&
            walk.levels.requested >= fullest->requested)
            *fullest = walk.levels;
    }
    report->end = th_moment_of(&walk);
    th_walk_release(&walk);
    th_growth_finish(&report->growth);
}

void th_report_find_capacity(th_report *report) {
    th_trace *trace = report->trace;
    if (!trace->oom_count)
        return;
    uint64_t recorded_peak = trace->peak_requested_bytes, capacity;
    th_message error;
    uint64_t earlier_peak = th_round_up(th_prepare_replay(trace, true), TH_MIB);
    th_replay_options options = {.virtual_memory = true, .passes = 1, .lag = TH_DEFAULT_LAG};
    if (th_find_capacity(trace, options, &capacity, &error))
        report->failure.min_capacity_bytes = (int64_t)th_max(capacity, earlier_peak);
    th_trace_drop_events(trace);
    trace->peak_requested_bytes = recorded_peak;
}

void th_report_release(th_report *report) {
    th_sites_release(&report->sites);
    th_moment_release(&report->peak);
    th_moment_release(&report->end);
    th_moment_release(&report->failure.moment);
    th_growth_release(&report->growth);
    free(report->timeline.points.items);
}
