#include "analysis/render/verdict.h"

#include "analysis/render/json_parts.h"
#include "analysis/replay/replay.h"
#include "base/size_text.h"

#include <inttypes.h>

#define SAY(lines, ...) json_array_append_new(lines, json_string(th_message_of(__VA_ARGS__).text))
#define SIZE_AT(object, key) TH_SIZE(th_get_number(object, key))

const char *th_explain_oom(int64_t verdict) {
    switch (verdict) {
    case TALLY_OOM_FULL:
        return "the live blocks and the request exceed the device";
    case TALLY_OOM_OVER_LIMIT:
        return "the live blocks and the request exceed the allocator's limit";
    case TALLY_OOM_FRAGMENTED:
        return "enough memory is free, but in pieces";
    case TALLY_OOM_PENDING:
        return "enough was freed, but streams still use it";
    case TALLY_OOM_HELD_OUTSIDE:
        return "the memory is held outside this pool";
    case TALLY_OOM_NO_ADDRESSES:
        return "there is memory, but no address space for it";
    default:
        return "the file does not say why";
    }
}

static int64_t verdict_of(const json_t *oom) {
    int64_t verdict = TALLY_OOM_NO_ADDRESSES;
    while (verdict && strcmp(tally_oom_verdict_name(verdict), th_get_text(oom, "verdict")) != 0)
        verdict--;
    return verdict;
}

static th_message in_step(const json_t *moment) {
    int64_t step = th_get_number(moment, "step");
    return step ? th_message_of(" in step %" PRId64, step) : (th_message){""};
}

static void say_failure(json_t *lines, const json_t *oom, const th_trace *trace) {
    bool has_stack = json_array_size(json_object_get(oom, "frames")) > 0;
    SAY(lines, "Out of memory%s: a request for %s failed%s%.300s, and %s.", in_step(oom).text,
        SIZE_AT(oom, "request_bytes"), has_stack ? " at " : "",
        has_stack ? th_get_text(oom, "site") : "", th_explain_oom(verdict_of(oom)));
    th_message room = {""}, replayed = {""};
    if (json_is_integer(json_object_get(oom, "limit_bytes")))
        room = th_message_of(", where the limit was %s", SIZE_AT(oom, "limit_bytes"));
    else if (json_is_integer(json_object_get(oom, "device_free_bytes")) &&
             json_is_integer(json_object_get(oom, "committed_bytes")))
        room = th_message_of(", where the allocator held %s and the device had %s more",
                             SIZE_AT(oom, "committed_bytes"), SIZE_AT(oom, "device_free_bytes"));
    if (th_get_number(oom, "min_capacity_bytes"))
        replayed = th_message_of(" On tallyheap, a capacity of %s fits %s up to there.",
                                 SIZE_AT(oom, "min_capacity_bytes"),
                                 trace->last_oom_position > TH_EVENTS_BEFORE_FAILURE
                                     ? "the last part of the trace"
                                     : "the trace");
    SAY(lines, "Getting past it takes at least %s%s.%s", SIZE_AT(oom, "needed_bytes"), room.text,
        replayed.text);
    int64_t count = th_get_number(oom, "count"), later = th_get_number(oom, "later_allocations");
    if (count > 1)
        SAY(lines, "That is the last of %" PRId64 " requests that failed.", count);
    if (later)
        SAY(lines, "The program went on, with %" PRId64 " more allocation%s.", later,
            th_plural((uint64_t)later));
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
        SAY(lines, "All of them are reached through %.200s:%" PRId64 " in %.200s.",
            slash ? slash + 1 : file, th_get_number(common, "line"),
            th_get_text(common, "function"));
}

static void say_leaks(json_t *lines, const json_t *document) {
    const json_t *leaks = json_object_get(document, "leaks"), *worst = json_array_get(leaks, 0);
    size_t count = json_array_size(leaks);
    int64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += th_get_number(json_array_get(leaks, i), "bytes_per_step");
    if (count == 1)
        SAY(lines, "Leak: %.300s keeps %s more with each step.", th_get_text(worst, "site"),
            TH_SIZE(total));
    else if (count)
        SAY(lines, "Leak: %zu sites keep %s more with each step, led by %.300s with %s.", count,
            TH_SIZE(total), th_get_text(worst, "site"), SIZE_AT(worst, "bytes_per_step"));
    if (count > 1)
        say_common_caller(lines, leaks);
}

static void say_no_leak(json_t *lines, const json_t *document) {
    if (strcmp(th_get_text(document, "leak_verdict"), "clean") == 0)
        SAY(lines, "No leak over %" PRId64 " steps.", th_get_number(document, "steps"));
}

static double percent(int64_t part, int64_t whole) {
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void say_peak(json_t *lines, const json_t *report, const th_trace *trace) {
    const json_t *peak = json_object_get(report, "peak"), *sites = json_object_get(peak, "sites");
    const json_t *top = json_array_get(sites, 0);
    if (json_array_size(sites) > 1 && !json_array_size(json_object_get(top, "frames")) &&
        json_array_size(json_object_get(json_array_get(sites, 1), "frames")))
        top = json_array_get(sites, 1);
    int64_t bytes = th_get_number(report, "peak_requested_bytes");
    th_message holder = {""};
    if (json_array_size(json_object_get(top, "frames")))
        holder = th_message_of(" The line that holds the most is %.300s, with %s (%.0f%%).",
                               th_get_text(top, "site"), SIZE_AT(top, "bytes"),
                               percent(th_get_number(top, "bytes"), bytes));
    if (trace->alloc_count)
        SAY(lines, "The peak is %s%s.%s", TH_SIZE(bytes), in_step(peak).text, holder.text);
    else
        SAY(lines, "The file has a state but no history: %s is live.%s", TH_SIZE(bytes),
            holder.text);
    int64_t committed = th_get_number(report, "peak_committed_bytes");
    if (committed)
        SAY(lines, "The allocator held up to %s, which is %s (%.0f%%) more.", TH_SIZE(committed),
            TH_SIZE(committed - bytes), percent(committed - bytes, bytes));
}

json_t *th_report_verdict(const json_t *report, const th_trace *trace) {
    json_t *lines = json_array();
    if (trace->oom_count)
        say_failure(lines, json_object_get(report, "oom"), trace);
    say_leaks(lines, report);
    say_peak(lines, report, trace);
    say_no_leak(lines, report);
    return lines;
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

json_t *th_leaks_verdict(const json_t *leaks, th_sites *sites) {
    const th_trace *trace = sites->trace;
    const th_anchor *anchor = &trace->anchor;
    json_t *lines = json_array();
    say_leaks(lines, leaks);
    say_no_leak(lines, leaks);
    if (!trace->step_count)
        SAY(lines,
            "Cannot tell whether it leaks: the trace marks no steps, and does not repeat itself "
            "often enough.%s",
            how_to_mark(trace));
    else if (trace->step_count < TH_MIN_SAMPLES)
        SAY(lines,
            "Cannot tell whether it leaks: that takes %d steps, and the trace has %" PRIu64 ".%s",
            TH_MIN_SAMPLES, trace->step_count, how_to_mark(trace));
    else if (anchor->is_set && anchor->stack)
        SAY(lines,
            "The trace marks no steps, so they are counted by an allocation that recurs at "
            "%.300s.",
            th_site_label(sites, th_site_of(sites, &(th_trace_block){.stack = anchor->stack}))
                .text);
    else if (anchor->is_set)
        SAY(lines,
            "The trace marks no steps, so they are counted by an allocation of %s that recurs.",
            TH_SIZE(anchor->size));
    return lines;
}

json_t *th_ranks_verdict(const json_t *reports, th_odd_one odd) {
    const json_t *outlier = json_array_get(reports, odd.odd),
                 *typical = json_array_get(reports, odd.typical);
    const char *file = th_get_text(outlier, "file");
    const char *key =
        odd.reason == TH_ODD_COMMITTED ? "peak_committed_bytes" : "peak_requested_bytes";
    json_t *lines = json_array();
    if (!odd.reason)
        SAY(lines, "None of the %zu files stands out. The highest peak is %s, in %.200s.",
            json_array_size(reports), SIZE_AT(outlier, key), file);
    else if (odd.reason == TH_ODD_OOM || odd.reason == TH_ODD_LEAK)
        SAY(lines, "%.200s is the odd one: it %s.", file,
            odd.reason == TH_ODD_OOM ? "ran out of memory" : "leaks");
    else
        SAY(lines, "%.200s is the odd one: its peak %s is %s, against %s in %.200s.", file,
            odd.reason == TH_ODD_COMMITTED ? "committed" : "requested", SIZE_AT(outlier, key),
            SIZE_AT(typical, key), th_get_text(typical, "file"));
    return lines;
}
