#include "analysis/render/answers_json.h"

#include "analysis/render/verdict.h"

static json_t *start_document(const th_trace *trace, const char *path) {
    static const char *const formats[] = {[TH_FORMAT_SNAPSHOT] = "snapshot",
                                          [TH_FORMAT_LIFETIMES] = "lifetimes",
                                          [TH_FORMAT_MEMSCOPE] = "msmemscope",
                                          [TH_FORMAT_TALLYHEAP] = "tallyheap"};
    uint64_t events = trace->inherited_count + trace->alloc_count + trace->free_count;
    json_t *json =
        json_pack("{so ss ss sI sI sI sI sb so}", "file", th_json_text(path), "format",
                  formats[trace->format], "description", th_trace_describe(trace).text, "device",
                  (json_int_t)trace->device, "devices", (json_int_t)trace->device_count, "events",
                  (json_int_t)events, "steps", (json_int_t)trace->step_count, "steps_inferred",
                  trace->anchor.is_set, "warnings", th_json_warnings(trace));
    json_object_set_new(
        json, "rank",
        th_json_quantity(trace->rank_plus_one ? (int64_t)trace->rank_plus_one - 1 : TALLY_UNSET));
    return json;
}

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

static void put_moment(json_t *json, th_report *report, const th_moment *moment) {
    const th_trace *trace = report->trace;
    th_put_count(json, "requested_bytes", moment->levels.requested);
    json_object_set_new(
        json, "step",
        th_json_quantity(trace->step_count ? (int64_t)moment->steps_done + 1 : TALLY_UNSET));
    json_object_set_new(json, "split", split_json(trace, &moment->levels));
    json_object_set_new(json, "sites", th_json_holders(moment, &report->sites));
    json_object_set_new(json, "tags", tags_json(moment, &report->sites));
}

static json_t *failure_json(th_report *report) {
    const th_failure *failure = &report->failure;
    const th_trace_block *request = &failure->moment.block;
    if (!report->trace->oom_count)
        return json_null();
    json_t *json =
        th_json_site(th_site_label(&report->sites, th_site_of(&report->sites, request)).text,
                     &report->sites, request->stack);
    th_put_oom(json, &failure->oom);
    json_object_set_new(json, "device_free_bytes",
                        th_json_quantity(failure->oom.device_free_bytes));
    json_object_set_new(json, "location",
                        json_string(th_trace_locate(report->trace, &failure->moment.event).text));
    th_put_count(json, "count", report->trace->oom_count);
    th_put_count(json, "later_allocations", report->trace->allocs_after_oom);
    th_put_count(json, "needed_bytes", failure->needed_bytes);
    json_object_set_new(json, "min_capacity_bytes", th_json_quantity(failure->min_capacity_bytes));
    put_moment(json, report, &failure->moment);
    return json;
}

static void put_growth(json_t *json, const th_report *report) {
    json_t *leaks = json_array(), *bounded = json_array();
    for (size_t i = 0; i < report->growth.found.count; i++) {
        const th_growing_site *growing = &report->growth.found.items[i];
        json_t *row = th_json_site(th_site_label(&report->sites, growing->site).text,
                                   &report->sites, growing->stack);
        th_put_count(row, "bytes_per_step", th_max(1, (uint64_t)(growing->bytes_per_step + 0.5)));
        json_object_set_new(row, "blocks_per_step", json_real(growing->blocks_per_step));
        th_put_count(row, "live_bytes", growing->live_bytes);
        if (growing->kind != TH_TREND_LEAK) {
            json_object_set_new(
                row, "pattern",
                json_string(growing->kind == TH_TREND_LEVELLED ? "levelled" : "released"));
            th_put_count(row, "until_step", growing->until_step);
        }
        json_array_append_new(growing->kind == TH_TREND_LEAK ? leaks : bounded, row);
    }
    const char *verdict = report->trace->step_count < TH_MIN_SAMPLES ? "unknown"
                          : report->growth.leak_count                ? "leak"
                                                                     : "clean";
    json_object_set_new(json, "leak_verdict", json_string(verdict));
    json_object_set_new(json, "leaks", leaks);
    json_object_set_new(json, "bounded", bounded);
}

json_t *th_report_json(th_report *report, const char *path) {
    const th_trace *trace = report->trace;
    json_t *json = start_document(trace, path), *peak = json_object();
    th_put_count(json, "peak_requested_bytes", trace->peak_requested_bytes);
    json_object_set_new(json, "peak_committed_bytes",
                        th_json_quantity(trace->recording.is_known
                                             ? (int64_t)trace->recording.peak_committed_bytes
                                             : TALLY_UNSET));
    put_moment(peak, report, &report->peak);
    json_object_set_new(json, "peak", peak);
    json_object_set_new(json, "split_at_peak_committed",
                        split_json(trace, &report->at_peak_committed));
    json_object_set_new(json, "oom", failure_json(report));
    put_growth(json, report);
    json_object_set_new(json, "summary", th_report_verdict(json, trace));
    return json;
}

static json_t *live_apart_from_leaks(th_report *report) {
    th_key_map leaking = {0};
    for (size_t i = 0; i < report->growth.found.count; i++)
        if (report->growth.found.items[i].kind == TH_TREND_LEAK)
            th_key_map_set(&leaking, report->growth.found.items[i].site, i);
    th_moment rest = {0};
    for (size_t i = 0; i < report->end.blocks.count; i++) {
        const th_held_block *held = &report->end.blocks.items[i];
        if (held->state == TH_BLOCK_LIVE &&
            th_key_map_get(&leaking, th_site_of(&report->sites, &held->block)) == TH_NOWHERE)
            TH_APPEND(rest.blocks, *held);
    }
    json_t *rows = th_json_holders(&rest, &report->sites);
    th_moment_release(&rest);
    th_key_map_release(&leaking);
    return rows;
}

json_t *th_leaks_json(th_report *report, const char *path) {
    json_t *json = start_document(report->trace, path);
    put_growth(json, report);
    json_object_set_new(json, "live_at_exit", live_apart_from_leaks(report));
    json_object_set_new(json, "summary", th_leaks_verdict(json, &report->sites));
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

static json_t *odd_one_json(th_report *reports, char *const *paths, th_odd_one odd) {
    static const char *const reasons[] = {[TH_ODD_OOM] = "oom",
                                          [TH_ODD_LEAK] = "leak",
                                          [TH_ODD_REQUESTED] = "peak_requested",
                                          [TH_ODD_COMMITTED] = "peak_committed"};
    if (!odd.reason)
        return json_null();
    th_report *typical = &reports[odd.typical], *outlier = &reports[odd.odd];
    th_comparison comparison = th_compare((th_side){&typical->peak, &typical->sites},
                                          (th_side){&outlier->peak, &outlier->sites});
    json_t *json =
        json_pack("{so sI ss so so}", "file", th_json_text(paths[odd.odd]), "index",
                  (json_int_t)odd.odd, "reason", reasons[odd.reason], "compared_with",
                  th_json_text(paths[odd.typical]), "sites", th_differences_json(&comparison));
    th_comparison_release(&comparison);
    return json;
}

json_t *th_ranks_json(th_report *reports, char *const *paths, size_t count, th_odd_one odd) {
    json_t *files = json_array(), *json = json_object();
    uint64_t highest = 0;
    for (size_t i = 0; i < count; i++) {
        json_array_append_new(files, th_report_json(&reports[i], paths[i]));
        highest = th_max(highest, reports[i].trace->peak_requested_bytes);
    }
    th_put_count(json, "peak_requested_bytes", highest);
    json_object_set_new(json, "odd_one", odd_one_json(reports, paths, odd));
    json_object_set_new(json, "summary", th_ranks_verdict(files, odd));
    json_object_set_new(json, "files", files);
    return json;
}
