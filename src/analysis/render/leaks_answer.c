#include "analysis/render/leaks_answer.h"

#include "analysis/render/document.h"
#include "analysis/render/source_line.h"

#include <inttypes.h>

enum { KEEPERS_SHOWN = 3, DETAIL_INDENT = 38 };

static th_message label_at(th_sites *sites, uint32_t stack) {
    return th_site_label(sites, th_site_of(sites, &(th_trace_block){.stack = stack}));
}

static int most_blocks_first(const void *left, const void *right) {
    const th_keeper *a = left, *b = right;
    return a->blocks != b->blocks ? TH_COMPARE(b->blocks, a->blocks)
                                  : TH_COMPARE(a->description, b->description);
}

/* If one keeper holds many blocks, any that holds just one is a variable of the last iteration, and
 * is left out. */
json_t *th_keepers_json(th_sites *sites, uint32_t site) {
    const th_trace *trace = sites->trace;
    TH_ARRAY(th_keeper) sums = {0};
    th_key_map places = {0};
    for (size_t i = 0; i < trace->keepers.count; i++) {
        th_keeper keeper = trace->keepers.items[i];
        if (th_site_of(sites, &(th_trace_block){.stack = keeper.stack}) != site)
            continue;
        size_t place = th_key_map_get(&places, keeper.description);
        if (place >= sums.count) {
            th_key_map_set(&places, keeper.description, sums.count);
            TH_APPEND(sums, keeper);
        } else {
            sums.items[place].bytes += keeper.bytes;
            sums.items[place].blocks += keeper.blocks;
        }
    }
    th_sort(sums.items, sums.count, sizeof(th_keeper), most_blocks_first);
    json_t *rows = json_array();
    for (size_t i = 0; i < th_min(sums.count, KEEPERS_SHOWN); i++) {
        if (sums.items[i].blocks == 1 && sums.items[0].blocks > 1)
            break;
        json_t *row = json_pack("{ss}", "description",
                                th_names_text(&trace->names, sums.items[i].description));
        th_put_count(row, "bytes", th_min(sums.items[i].bytes, TH_TRACE_MAX_BYTES));
        th_put_count(row, "blocks", th_min(sums.items[i].blocks, TH_TRACE_MAX_BYTES));
        json_array_append_new(rows, row);
    }
    free(sums.items);
    th_key_map_release(&places);
    return rows;
}

static json_t *growing_json(th_sites *sites, const th_growing_site *growing, const char *path) {
    static const char *const excuses[] = {[TH_EXCUSE_FEW_RISES] = "few_rises",
                                          [TH_EXCUSE_INPUTS] = "inputs",
                                          [TH_EXCUSE_RESULTS] = "results",
                                          [TH_EXCUSE_OPTIMIZER_STATE] = "optimizer_state",
                                          [TH_EXCUSE_UNSEEN_FREES] = "unseen_frees"};
    json_t *row = th_json_site(th_site_label(sites, growing->site).text, sites, growing->stack);
    th_put_count(row, "bytes_per_step", th_max(1, (uint64_t)(growing->bytes_per_step + 0.5)));
    json_object_set_new(row, "blocks_per_step", json_real(growing->blocks_per_step));
    th_put_count(row, "live_bytes", growing->live_bytes);
    json_object_set_new(row, "loop",
                        growing->loop ? json_string(label_at(sites, growing->loop->stack).text)
                                      : json_null());
    if (growing->kind == TH_TREND_LEAK) {
        const json_t *frame = json_array_get(json_object_get(row, "frames"), 0);
        json_object_set_new(row, "source", th_source_line(frame, path));
        json_object_set_new(row, "held_by", th_keepers_json(sites, growing->site));
    } else if (growing->kind == TH_TREND_UNDECIDED) {
        json_object_set_new(row, "pattern", json_string(excuses[growing->excuse]));
    } else {
        json_object_set_new(
            row, "pattern",
            json_string(growing->kind == TH_TREND_LEVELLED ? "levelled" : "released"));
        th_put_count(row, "until_step", growing->until_step);
    }
    return row;
}

static const char *how_to_record(const th_trace *trace) {
    switch (trace->format) {
    case TH_FORMAT_TALLYHEAP:
        return " Record three or more whole steps or requests, and end each with tallyheap.step() "
               "or tally_step().";
    case TH_FORMAT_SNAPSHOT:
        return " Record three or more whole steps or requests with "
               "torch.cuda.memory._record_memory_history(), with stacks and enough max_entries.";
    case TH_FORMAT_MEMSCOPE:
        return " Start each step with an mstx range named 'step start'.";
    case TH_FORMAT_PROFILER:
        return " Profile more steps, and call the profiler's step() after each.";
    case TH_FORMAT_NPU_OPERATORS:
    case TH_FORMAT_NPU_RECORD:
        return " Record a snapshot with torch_npu.npu.memory._record_memory_history().";
    default:
        return "";
    }
}

static th_message excuse_of(const th_report *report) {
    static const char *const excuses[] = {
        [TH_EXCUSE_FEW_RISES] = "but unevenly, and too few times to rule out chance. Record more "
                                "steps.",
        [TH_EXCUSE_INPUTS] = "but the work grows too, so the inputs may just be getting longer. "
                             "Record some of one length.",
        [TH_EXCUSE_RESULTS] = "which may be results that are collected on purpose. To have it "
                              "judged, end each iteration with tallyheap.step().",
        [TH_EXCUSE_OPTIMIZER_STATE] = "which may be state for weights that are updated for the "
                                      "first time. Record more steps.",
        [TH_EXCUSE_UNSEEN_FREES] = "but the file lacks some frees. Record the job with 'tallyheap "
                                   "run --observe --record'."};
    const th_growing_site *growing = report->growth.found.items;
    while (growing->kind != TH_TREND_UNDECIDED)
        growing++;
    return th_message_of("%.200s keeps %s more with each %s, %s",
                         th_site_label(&report->sites, growing->site).text,
                         TH_SIZE(th_max(1, (uint64_t)growing->bytes_per_step)),
                         growing->loop ? "iteration" : "step", excuses[growing->excuse]);
}

/* Empty where the trace can tell. */
static th_message why_unknown(const th_report *report) {
    static const char *const doubts[] = {
        [TH_DOUBT_NONE] = "does not repeat itself often enough",
        [TH_DOUBT_LAYERS] = "what repeats in it may be the layers of one pass",
        [TH_DOUBT_TOKENS] = "what repeats in it may be the tokens of one request",
        [TH_DOUBT_MICRO_BATCHES] = "what repeats in it may be the micro-batches of one step",
        [TH_DOUBT_PILED_PASSES] =
            ("forward passes pile up in it, which may be the micro-batches of one step. If no "
             "backward pass is meant to follow, run them under torch.no_grad()"),
        [TH_DOUBT_LOADING] = "what repeats in it may be the loading of weights or data"};
    const th_trace *trace = report->trace;
    if (report->growth.leak_count)
        return (th_message){""};
    if (trace->lacks_blocks)
        return th_message_of("the file has totals, but no blocks.%s", how_to_record(trace));
    if (report->growth.undecided_count)
        return excuse_of(report);
    if (!trace->step_count)
        return th_message_of("the trace marks no steps, and %s.%s", doubts[trace->loops->doubt],
                             how_to_record(trace));
    if (trace->step_count < TH_MIN_SAMPLES)
        return th_message_of("that takes %d steps, and the trace has %" PRIu64 ".%s",
                             TH_MIN_SAMPLES, trace->step_count, how_to_record(trace));
    if (report->growth.grows_unplaced)
        return th_message_of(
            "more is live after each step, but the trace has no stacks to say of what.%s",
            how_to_record(trace));
    if (trace->loops->has_unjudged_tail)
        return th_message_of("its %" PRIu64 " steps do not, but memory rises after the last, where "
                             "no whole iterations can be made out.%s",
                             trace->step_count, how_to_record(trace));
    return (th_message){""};
}

void th_put_growth(json_t *json, th_report *report) {
    json_t *leaks = json_array(), *undecided = json_array(), *bounded = json_array();
    for (size_t i = 0; i < report->growth.found.count; i++) {
        const th_growing_site *growing = &report->growth.found.items[i];
        json_array_append_new(growing->kind == TH_TREND_LEAK        ? leaks
                              : growing->kind == TH_TREND_UNDECIDED ? undecided
                                                                    : bounded,
                              growing_json(&report->sites, growing, th_get_text(json, "file")));
    }
    const char *verdict = report->growth.leak_count   ? "leak"
                          : *why_unknown(report).text ? "unknown"
                                                      : "clean";
    json_object_set_new(json, "leak_verdict", json_string(verdict));
    json_object_set_new(json, "leaks", leaks);
    json_object_set_new(json, "undecided", undecided);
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

static void say_leaks_of_one_loop(json_t *lines, const json_t *leaks) {
    const json_t *worst = json_array_get(leaks, 0), *keeper = NULL;
    size_t count = json_array_size(leaks);
    int64_t total = th_sum_from(leaks, 0, "bytes_per_step");
    th_message each = *th_get_text(worst, "loop")
                          ? th_message_of("iteration of a loop outside the steps (inferred from "
                                          "%.150s)",
                                          th_get_text(worst, "loop"))
                          : th_message_of("step");
    if (count == 1)
        TH_SAY(lines, "Leak: %.200s keeps %s more with each %.220s.", th_get_text(worst, "site"),
               TH_SIZE(total), each.text);
    else
        TH_SAY(lines, "Leak: %zu sites keep %s more with each %.220s, led by %.200s with %s.",
               count, TH_SIZE(total), each.text, th_get_text(worst, "site"),
               TH_SIZE_AT(worst, "bytes_per_step"));
    if (count > 1)
        say_common_caller(lines, leaks);
    if (*th_get_text(worst, "source"))
        TH_SAY(lines, "%.200s reads: %s", count > 1 ? th_get_text(worst, "site") : "That line",
               th_get_text(worst, "source"));
    for (size_t i = 0; i < count; i++) {
        const json_t *next =
            json_array_get(json_object_get(json_array_get(leaks, i), "held_by"), 0);
        keeper = th_get_number(next, "bytes") > th_get_number(keeper, "bytes") ? next : keeper;
    }
    if (keeper)
        TH_SAY(lines, "The tensors are held by %.400s.", th_get_text(keeper, "description"));
}

/* Rates add up only within one loop. */
void th_say_leaks(json_t *lines, const json_t *document) {
    const json_t *leaks = json_object_get(document, "leaks");
    json_t *by_loop = json_object(), *group;
    for (size_t i = 0; i < json_array_size(leaks); i++) {
        json_t *leak = json_array_get(leaks, i);
        if (!json_object_get(by_loop, th_get_text(leak, "loop")))
            json_object_set_new(by_loop, th_get_text(leak, "loop"), json_array());
        json_array_append(json_object_get(by_loop, th_get_text(leak, "loop")), leak);
    }
    const char *loop;
    json_object_foreach(by_loop, loop, group) say_leaks_of_one_loop(lines, group);
    json_decref(by_loop);
}

void th_say_no_leak(json_t *lines, const json_t *document) {
    if (strcmp(th_get_text(document, "leak_verdict"), "clean") == 0)
        TH_SAY(lines, "No leak over %" PRId64 "%s steps.", th_get_number(document, "steps"),
               th_get_flag(document, "steps_inferred") ? " inferred" : "");
}

static json_t *leaks_verdict(const json_t *leaks, th_report *report) {
    const th_trace *trace = report->trace;
    const th_anchor *anchor = &trace->anchor;
    const th_pinned_memory *pinned = &trace->pinned;
    json_t *lines = json_array();
    th_say_leaks(lines, leaks);
    th_say_no_leak(lines, leaks);
    th_message why = why_unknown(report);
    if (*why.text)
        TH_SAY(lines, "Cannot tell whether it leaks: %.470s", why.text);
    if (anchor->is_set && anchor->stack)
        TH_SAY(lines,
               "The trace marks no steps, so they are counted by an allocation that recurs at "
               "%.300s.",
               label_at(&report->sites, anchor->stack).text);
    else if (anchor->is_set)
        TH_SAY(lines,
               "The trace marks no steps, so they are counted by an allocation of %s that recurs.",
               TH_SIZE(anchor->size));
    if (pinned->device_name && pinned->end_bytes > pinned->start_bytes)
        TH_SAY(lines, "Pinned host memory rose by %s and is not judged here; --device %.100s does.",
               TH_SIZE(pinned->end_bytes - pinned->start_bytes),
               th_names_text(&trace->names, pinned->device_name));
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
    json_object_set_new(json, "summary", leaks_verdict(json, report));
    return json;
}

static void write_detail(FILE *out, const char *before, const char *text) {
    if (!*text)
        return;
    fprintf(out, "%*s%s", DETAIL_INDENT, "", before);
    th_end_line_with(out, text);
}

static void write_details(FILE *out, const json_t *site) {
    const json_t *keepers = json_object_get(site, "held_by");
    const char *pattern = th_get_text(site, "pattern");
    write_detail(out, "   | ", th_get_text(site, "source"));
    write_detail(out, "in each iteration of the loop at ", th_get_text(site, "loop"));
    for (size_t i = 0; i < json_array_size(keepers); i++)
        write_detail(out, "held by ", th_get_text(json_array_get(keepers, i), "description"));
    if (!json_object_get(site, "until_step"))
        th_write_callers(out, json_object_get(site, "frames"), DETAIL_INDENT);
    else
        fprintf(out, "%*s%s %s %" PRId64 "\n", DETAIL_INDENT, "",
                strcmp(pattern, "levelled") == 0
                    ? "levels off, as a bounded cache does, at"
                    : "is released in bulk, as reference cycles are, after",
                *th_get_text(site, "loop") ? "iteration" : "step",
                th_get_number(site, "until_step"));
}

void th_write_growth(FILE *out, const char *title, const json_t *list, size_t rows) {
    if (json_array_size(list))
        fprintf(out, "\n%s\n%12s %8s %12s\n", title, "Per step", "Blocks", "Live");
    for (size_t i = 0; i < th_min(json_array_size(list), rows); i++) {
        const json_t *site = json_array_get(list, i);
        fprintf(out, "%12s %8.3g %12s  ", TH_SIZE_AT(site, "bytes_per_step"),
                json_real_value(json_object_get(site, "blocks_per_step")),
                TH_SIZE_AT(site, "live_bytes"));
        th_end_line_with(out, th_get_text(site, "site"));
        write_details(out, site);
    }
    th_write_more(out, list, rows);
}

void th_write_leaks_text(FILE *out, const json_t *leaks, size_t rows) {
    th_write_heading(out, leaks);
    th_write_growth(out, "Leaks", json_object_get(leaks, "leaks"), rows);
    th_write_growth(out, "Growth that may be no leak", json_object_get(leaks, "undecided"), rows);
    th_write_growth(out, "Not leaks: growth that ends", json_object_get(leaks, "bounded"), rows);
    th_write_holders(out, "Live at the end, apart from leaks",
                     json_object_get(leaks, "live_at_exit"), "site", rows);
}
