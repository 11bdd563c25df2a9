#include "analysis/render/verdict.h"

#include "analysis/render/advice_answer.h"
#include "analysis/render/failure_answer.h"
#include "analysis/render/kinds_answer.h"
#include "analysis/render/leaks_answer.h"

#include <inttypes.h>

/* The largest site that is a line. */
static th_message top_line(const json_t *peak, bool is_of_the_rest) {
    const json_t *sites = json_object_get(peak, "sites"), *top = json_array_get(sites, 0);
    if (!json_array_size(json_object_get(top, "frames")))
        top = json_array_get(sites, 1);
    if (!json_array_size(json_object_get(top, "frames")))
        return (th_message){""};
    const json_t *frame = json_array_get(json_object_get(top, "frames"), 0);
    bool is_operator = !*th_get_text(frame, "file") && !th_get_number(frame, "line");
    return th_message_of(
        " %s %s that holds the most is %.200s, with %s (%.0f%%).",
        is_of_the_rest ? "Of the rest, the" : "The", is_operator ? "operator" : "line",
        th_get_text(top, "site"), TH_SIZE_AT(top, "bytes"),
        th_percent(th_get_number(top, "bytes"), th_get_number(peak, "requested_bytes")));
}

/* A sentence on the memory without a stack, or nothing if some line holds more than that. */
static th_message without_stack(const th_report *report, const json_t *peak) {
    const th_trace *trace = report->trace;
    const json_t *top = json_array_get(json_object_get(peak, "sites"), 0);
    if (strcmp(th_get_text(top, "site"), TH_NO_STACK) != 0)
        return (th_message){""};
    int64_t bytes = th_get_number(top, "bytes"), of_backward = 0;
    for (size_t i = 0; i < report->peak.blocks.count; i++) {
        const th_trace_block *block = &report->peak.blocks.items[i].block;
        if (!block->stack &&
            (block->kind == TH_KIND_GRADIENTS || block->kind == TH_KIND_TEMPORARIES))
            of_backward += (int64_t)block->size;
    }
    const char *remedy = "";
    if (trace->format == TH_FORMAT_SNAPSHOT && 2 * of_backward > bytes)
        remedy = ": the backward pass has no Python frames in a snapshot, so record with "
                 "`tallyheap run --observe --record`";
    else if (trace->format == TH_FORMAT_SNAPSHOT)
        remedy = ": to record the rest, call _record_memory_history() before the model is built, "
                 "with max_entries enough for the whole run";
    else if (trace->inherited_count)
        remedy = ": to record the rest, start recording before the model is built";
    return th_message_of(" %s (%.0f%%) has no stack%s.", TH_SIZE(bytes),
                         th_percent(bytes, th_get_number(peak, "requested_bytes")), remedy);
}

static void say_peak(json_t *lines, const json_t *document, const th_report *report) {
    const json_t *peak = json_object_get(document, "peak");
    int64_t bytes = th_get_number(document, "peak_requested_bytes");
    uint64_t pending = report->peak.levels.retired;
    th_message size = th_message_of("The peak is %s%s.", TH_SIZE(bytes), th_in_step(peak).text);
    if (!report->trace->alloc_count)
        size = th_message_of("The file has a state but no history: %s is live%s%s%s.",
                             TH_SIZE((uint64_t)bytes - pending), pending ? ", and " : "",
                             pending ? TH_SIZE(pending) : "",
                             pending ? " is pending (freed, but waiting for a stream)" : "");
    th_message unknown = without_stack(report, peak);
    TH_SAY(lines, "%s%s%s", size.text, unknown.text, top_line(peak, *unknown.text).text);
    int64_t committed = th_get_number(document, "peak_committed_bytes");
    if (committed)
        TH_SAY(lines, "The allocator held up to %s, which is %s (%.0f%%) more.", TH_SIZE(committed),
               TH_SIZE(committed - bytes), th_percent(committed - bytes, bytes));
}

static void say_failed_pass(json_t *lines, const json_t *oom, const th_report *report) {
    th_failed_pass pass = report->failed_pass;
    int64_t live = th_get_number(oom, "requested_bytes");
    int64_t verdict = report->failure.shortage.oom.verdict;
    bool has_other_cause = verdict && verdict != TALLY_OOM_FULL && verdict != TALLY_OOM_OVER_LIMIT;
    if (!has_other_cause && 2 * (int64_t)pass.own_bytes > live &&
        2 * live > th_get_number(oom, "room_bytes"))
        TH_SAY(lines, "%s forward pass filled %s with activations.",
               pass.is_first ? "The first" : "A",
               verdict == TALLY_OOM_OVER_LIMIT ? "the allocator's limit" : "the device");
    if (pass.phase == TH_PHASE_BACKWARD && report->trace->format == TH_FORMAT_SNAPSHOT &&
        !json_array_size(json_object_get(oom, "frames")))
        TH_SAY(lines, "The request has no stack, which points to the backward pass; a recording by "
                      "`tallyheap run --observe --record` has its line.");
}

json_t *th_report_verdict(const json_t *document, const th_report *report) {
    const json_t *oom = json_object_get(document, "oom"), *peak = json_object_get(document, "peak");
    const char *at_peak = report->trace->alloc_count ? "At the peak" : "In that state";
    json_t *lines = json_array();
    if (report->trace->oom_count) {
        th_say_failure(lines, oom, report->trace);
        say_failed_pass(lines, oom, report);
        th_say_kinds(lines, "At the failure", oom);
        th_say_private_pools(lines, "At the failure", oom);
    }
    th_say_leaks(lines, document);
    say_peak(lines, document, report);
    if (!report->trace->oom_count) {
        th_say_kinds(lines, at_peak, peak);
        th_say_private_pools(lines, at_peak, peak);
    }
    if (report->trace->format == TH_FORMAT_SNAPSHOT && report->peak.levels.requested &&
        !th_knows_kinds(peak))
        TH_SAY(lines, "The frames cannot tell weights from activations; a recording by "
                      "`tallyheap run --observe --record` can.");
    th_say_pinned(lines, json_object_get(document, "pinned"));
    th_say_no_leak(lines, document);
    th_say_limits(lines, report->trace);
    th_say_advice(lines, document, report);
    return lines;
}
