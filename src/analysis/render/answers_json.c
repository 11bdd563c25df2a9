#include "analysis/render/answers_json.h"

#include "analysis/render/advice_answer.h"
#include "analysis/render/document.h"
#include "analysis/render/failure_answer.h"
#include "analysis/render/kinds_answer.h"
#include "analysis/render/leaks_answer.h"
#include "analysis/render/verdict.h"

static json_t *split_json(const th_trace *trace, const th_levels *levels) {
    if (!trace->recording.is_known)
        return json_null();
    th_split split = th_split_levels(levels);
    json_t *json = json_object();
    th_put_count(json, "committed_bytes", th_max(levels->committed, split.live));
    th_put_count(json, "live_bytes", split.live);
    th_put_count(json, "rounding_bytes", split.rounding);
    th_put_count(json, "pending_bytes", split.pending);
    th_put_count(json, "cached_bytes", split.cached);
    return json;
}

static json_t *tags_json(const th_moment *moment, th_sites *sites) {
    json_t *rows = json_array();
    th_holdings tags =
        sites->trace->has_tags ? th_group_blocks(moment, sites, TH_BY_TAG) : (th_holdings){0};
    for (size_t i = 0; i < tags.count; i++) {
        const th_holding *tag = &tags.items[i];
        json_array_append_new(
            rows,
            json_pack("{ss? sI sI}", "tag",
                      tag->key ? th_names_text(&sites->trace->names, (uint32_t)tag->key) : NULL,
                      "bytes", (json_int_t)tag->bytes, "blocks", (json_int_t)tag->blocks));
    }
    free(tags.items);
    return rows;
}

void th_put_moment(json_t *json, th_report *report, const th_moment *moment) {
    const th_trace *trace = report->trace;
    th_put_count(json, "requested_bytes", moment->levels.requested);
    json_object_set_new(
        json, "step",
        th_json_quantity(trace->step_count ? (int64_t)moment->steps_done + 1 : TALLY_UNSET));
    json_object_set_new(json, "split", split_json(trace, &moment->levels));
    json_object_set_new(json, "sites",
                        trace->lacks_blocks ? json_array()
                                            : th_json_holders(moment, &report->sites));
    json_object_set_new(json, "tags", tags_json(moment, &report->sites));
    th_put_kinds(json, report, moment);
}

json_t *th_report_json(th_report *report, const char *path) {
    const th_trace *trace = report->trace;
    json_t *json = th_start_document(trace, path), *peak = json_object();
    th_put_count(json, "peak_requested_bytes", trace->peak_requested_bytes);
    json_object_set_new(json, "peak_committed_bytes",
                        th_json_quantity(trace->recording.is_known
                                             ? (int64_t)trace->recording.peak_committed_bytes
                                             : TALLY_UNSET));
    th_put_moment(peak, report, &report->peak);
    json_object_set_new(json, "peak", peak);
    json_object_set_new(json, "split_at_peak_committed",
                        split_json(trace, &report->at_peak_committed));
    json_object_set_new(json, "oom", th_failure_json(report));
    json_object_set_new(json, "pinned", th_pinned_json(trace));
    th_put_growth(json, report);
    json_object_set_new(json, "advice", th_advice_json(report));
    json_object_set_new(json, "summary", th_report_verdict(json, report));
    return json;
}

json_t *th_differences_json(const th_comparison *comparison) {
    json_t *rows = json_array();
    for (size_t i = 0; i < comparison->differences.count; i++) {
        const th_difference *difference = &comparison->differences.items[i];
        json_t *row = th_json_site(th_names_text(&comparison->labels, difference->label),
                                   comparison->sides[difference->example_side].sites,
                                   difference->example_stack);
        json_object_set_new(row, "change_bytes", json_integer(th_change_of(difference)));
        th_put_count(row, "a_bytes", difference->bytes[0]);
        th_put_count(row, "b_bytes", difference->bytes[1]);
        th_put_count(row, "a_blocks", difference->blocks[0]);
        th_put_count(row, "b_blocks", difference->blocks[1]);
        json_array_append_new(rows, row);
    }
    return rows;
}
