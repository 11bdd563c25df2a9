#include "analysis/render/leaks_answer.h"

#include "analysis/render/document.h"

#include <inttypes.h>

void th_put_growth(json_t *json, const th_report *report) {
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

static const json_t *frame_from_outside(const json_t *leak, size_t depth) {
    const json_t *frames = json_object_get(leak, "frames");
    return json_array_get(frames, json_array_size(frames) - 1 - depth);
}

/* A graph that is kept leaks from many lines, and the line that keeps it calls them all. */
static void say_common_caller(json_t *lines, const json_t *leaks) {
    const json_t *common = NULL;
    for (size_t depth = 0;; depth++) {
        const json_t *frame = frame_from_outside(json_array_get(leaks, 0), depth);
        size_t alike = 0;
        while (json_equal(frame, frame_from_outside(json_array_get(leaks, alike), depth)))
            alike++;
        if (alike < json_array_size(leaks))
            break;
        common = frame;
    }
    const char *file = th_get_text(common, "file"), *slash = strrchr(file, '/');
    if (th_get_number(common, "line"))
        TH_SAY(lines, "All of them are reached through %.200s:%" PRId64 " in %.200s.",
               slash ? slash + 1 : file, th_get_number(common, "line"),
               th_get_text(common, "function"));
}

void th_say_leaks(json_t *lines, const json_t *document) {
    const json_t *leaks = json_object_get(document, "leaks"), *worst = json_array_get(leaks, 0);
    size_t count = json_array_size(leaks);
    int64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += th_get_number(json_array_get(leaks, i), "bytes_per_step");
    if (count == 1)
        TH_SAY(lines, "Leak: %.300s keeps %s more with each step.", th_get_text(worst, "site"),
               TH_SIZE(total));
    else if (count)
        TH_SAY(lines, "Leak: %zu sites keep %s more with each step, led by %.300s with %s.", count,
               TH_SIZE(total), th_get_text(worst, "site"), TH_SIZE_AT(worst, "bytes_per_step"));
    if (count > 1)
        say_common_caller(lines, leaks);
}

void th_say_no_leak(json_t *lines, const json_t *document) {
    if (strcmp(th_get_text(document, "leak_verdict"), "clean") == 0)
        TH_SAY(lines, "No leak over %" PRId64 " steps.", th_get_number(document, "steps"));
}

static const char *how_to_mark(const th_trace *trace) {
    switch (trace->format) {
    case TH_FORMAT_TALLYHEAP:
        return " Record more steps, and end each with tallyheap.step() or tally_step().";
    case TH_FORMAT_SNAPSHOT:
        return " Record more steps with torch.cuda.memory._record_memory_history().";
    case TH_FORMAT_MEMSCOPE:
        return " Start each step with an mstx range named 'step start'.";
    default:
        return "";
    }
}

static json_t *leaks_verdict(const json_t *leaks, th_sites *sites) {
    const th_trace *trace = sites->trace;
    const th_anchor *anchor = &trace->anchor;
    json_t *lines = json_array();
    th_say_leaks(lines, leaks);
    th_say_no_leak(lines, leaks);
    if (!trace->step_count)
        TH_SAY(lines,
               "Cannot tell whether it leaks: the trace marks no steps, and does not repeat itself "
               "often enough.%s",
               how_to_mark(trace));
    else if (trace->step_count < TH_MIN_SAMPLES)
        TH_SAY(lines,
               "Cannot tell whether it leaks: that takes %d steps, and the trace has %" PRIu64
               ".%s",
               TH_MIN_SAMPLES, trace->step_count, how_to_mark(trace));
    else if (anchor->is_set && anchor->stack)
        TH_SAY(lines,
               "The trace marks no steps, so they are counted by an allocation that recurs at "
               "%.300s.",
               th_site_label(sites, th_site_of(sites, &(th_trace_block){.stack = anchor->stack}))
                   .text);
    else if (anchor->is_set)
        TH_SAY(lines,
               "The trace marks no steps, so they are counted by an allocation of %s that recurs.",
               TH_SIZE(anchor->size));
    return lines;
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
    json_t *json = th_start_document(report->trace, path);
    th_put_growth(json, report);
    json_object_set_new(json, "live_at_exit", live_apart_from_leaks(report));
    json_object_set_new(json, "summary", leaks_verdict(json, &report->sites));
    return json;
}

void th_write_growth(FILE *out, const char *title, const json_t *list, size_t rows) {
    if (json_array_size(list))
        fprintf(out, "\n%s\n%12s %8s %12s\n", title, "Per step", "Blocks", "Live");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *site = json_array_get(list, i);
        const char *pattern = th_get_text(site, "pattern");
        fprintf(out, "%12s %8.3g %12s  ", TH_SIZE_AT(site, "bytes_per_step"),
                json_real_value(json_object_get(site, "blocks_per_step")),
                TH_SIZE_AT(site, "live_bytes"));
        th_end_line_with(out, th_get_text(site, "site"));
        if (!*pattern)
            th_write_callers(out, json_object_get(site, "frames"), 38);
        else
            fprintf(out, "%38s%s step %" PRId64 "\n", "",
                    strcmp(pattern, "levelled") == 0
                        ? "levels off, as a bounded cache does, at"
                        : "is released in bulk, as reference cycles are, after",
                    th_get_number(site, "until_step"));
    }
    th_write_more(out, list, rows);
}

void th_write_leaks_text(FILE *out, const json_t *leaks, size_t rows) {
    th_write_heading(out, leaks);
    th_write_growth(out, "Leaks", json_object_get(leaks, "leaks"), rows);
    th_write_growth(out, "Not leaks: growth that ends", json_object_get(leaks, "bounded"), rows);
    th_write_holders(out, "Live at the end, apart from leaks",
                     json_object_get(leaks, "live_at_exit"), "site", rows);
}
