#include "analysis/render/verdict.h"

#include "analysis/render/failure_answer.h"
#include "analysis/render/leaks_answer.h"

#include <inttypes.h>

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
                               th_get_text(top, "site"), TH_SIZE_AT(top, "bytes"),
                               percent(th_get_number(top, "bytes"), bytes));
    if (trace->alloc_count)
        TH_SAY(lines, "The peak is %s%s.%s", TH_SIZE(bytes), th_in_step(peak).text, holder.text);
    else
        TH_SAY(lines, "The file has a state but no history: %s is live.%s", TH_SIZE(bytes),
               holder.text);
    int64_t committed = th_get_number(report, "peak_committed_bytes");
    if (committed)
        TH_SAY(lines, "The allocator held up to %s, which is %s (%.0f%%) more.", TH_SIZE(committed),
               TH_SIZE(committed - bytes), percent(committed - bytes, bytes));
}

json_t *th_report_verdict(const json_t *report, const th_trace *trace) {
    json_t *lines = json_array();
    if (trace->oom_count)
        th_say_failure(lines, json_object_get(report, "oom"), trace);
    th_say_leaks(lines, report);
    say_peak(lines, report, trace);
    th_say_no_leak(lines, report);
    return lines;
}
