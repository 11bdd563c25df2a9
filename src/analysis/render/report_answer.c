#include "analysis/render/report_answer.h"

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

static void write_split(FILE *out, const char *when, const json_t *split) {
    if (json_is_object(split))
        fprintf(out, "%-20s%12s%12s%12s%12s%12s\n", when, TH_SIZE_AT(split, "committed_bytes"),
                TH_SIZE_AT(split, "live_bytes"), TH_SIZE_AT(split, "rounding_bytes"),
                TH_SIZE_AT(split, "pending_bytes"), TH_SIZE_AT(split, "cached_bytes"));
}

static void write_moment(FILE *out, const char *when, const json_t *moment, size_t rows) {
    int64_t live = th_get_number(json_object_get(moment, "split"), "live_bytes");
    bool has_pending = live && live < th_get_number(moment, "requested_bytes");
    th_message heading = th_message_of("Live%s at %s", has_pending ? " or pending" : "", when);
    const char *title = heading.text;
    th_write_kinds(out, title, moment, rows);
    th_write_holders(out, title, json_object_get(moment, "sites"), "site", rows);
    th_write_holders(out, title, json_object_get(moment, "tags"), "tag", rows);
}

void th_write_report_text(FILE *out, const json_t *report, size_t rows) {
    const json_t *peak = json_object_get(report, "peak"), *oom = json_object_get(report, "oom");
    th_write_heading(out, report);
    if (json_is_object(json_object_get(peak, "split")))
        fprintf(out, "\n%-20s%12s%12s%12s%12s%12s\n", "", "Committed", "= live", "+ rounding",
                "+ pending", "+ cached");
    write_split(out, "At the failure", json_object_get(oom, "split"));
    write_split(out, "At peak requested", json_object_get(peak, "split"));
    write_split(out, "At peak committed", json_object_get(report, "split_at_peak_committed"));
    th_write_failure(out, oom);
    write_moment(out, "the failure", oom, rows);
    if (!json_equal(json_object_get(oom, "sites"), json_object_get(peak, "sites")))
        write_moment(out, "the peak", peak, rows);
    th_write_growth(out, "Leaks", json_object_get(report, "leaks"), rows);
}
