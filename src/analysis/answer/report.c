#include "analysis/answer/report.h"

#include "analysis/answer/steps.h"

void th_make_report(th_trace *trace, th_report *report) {
    th_infer_steps(trace);
    *report = (th_report){.trace = trace, .sites = th_sites_start(trace)};
    th_lives lives;
    report->kinds = th_infer_kinds(trace, &lives);
    report->failed_pass = th_pass_of_failure(&lives);
    report->advice = th_advise(&lives);
    free(lives.all.items);
    report->growth = th_growth_start(&report->sites);
    th_levels *fullest = &report->at_peak_committed;
    th_walk walk = th_walk_start(trace, "Analysing");
    while (th_walk_advance(&walk)) {
        th_growth_observe(&report->growth, &walk);
        th_timeline_observe(&report->timeline, &walk);
        if (walk.position == trace->peak_position)
            report->peak = th_moment_of(&walk);
        if (walk.position == trace->last_oom_position)
            report->failure = th_failure_at(&walk);
        if (walk.levels.committed == trace->recording.peak_committed_bytes &&
            walk.levels.requested >= fullest->requested)
            *fullest = walk.levels;
    }
    report->end = th_moment_of(&walk);
    th_walk_release(&walk);
    th_growth_finish(&report->growth);
}

void th_report_release(th_report *report) {
    th_sites_release(&report->sites);
    th_moment_release(&report->peak);
    th_moment_release(&report->end);
    th_failure_release(&report->failure);
    th_growth_release(&report->growth);
    free(report->timeline.points.items);
}
