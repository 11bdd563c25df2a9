#include "analysis/render/failure_answer.h"

#include "analysis/render/answers_json.h"
#include "analysis/replay/replay.h"

#include <inttypes.h>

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

json_t *th_failure_json(th_report *report) {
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
    th_put_moment(json, report, &failure->moment);
    return json;
}

void th_say_failure(json_t *lines, const json_t *oom, const th_trace *trace) {
    bool has_stack = json_array_size(json_object_get(oom, "frames")) > 0;
    TH_SAY(lines, "Out of memory%s: a request for %s failed%s%.300s, and %s.", th_in_step(oom).text,
           TH_SIZE_AT(oom, "request_bytes"), has_stack ? " at " : "",
           has_stack ? th_get_text(oom, "site") : "", th_explain_oom(verdict_of(oom)));
    th_message room = {""}, replayed = {""};
    if (json_is_integer(json_object_get(oom, "limit_bytes")))
        room = th_message_of(", where the limit was %s", TH_SIZE_AT(oom, "limit_bytes"));
    else if (json_is_integer(json_object_get(oom, "device_free_bytes")) &&
             json_is_integer(json_object_get(oom, "committed_bytes")))
        room =
            th_message_of(", where the allocator held %s and the device had %s more",
                          TH_SIZE_AT(oom, "committed_bytes"), TH_SIZE_AT(oom, "device_free_bytes"));
    if (th_get_number(oom, "min_capacity_bytes"))
        replayed = th_message_of(" On tallyheap, a capacity of %s fits %s up to there.",
                                 TH_SIZE_AT(oom, "min_capacity_bytes"),
                                 trace->last_oom_position > TH_EVENTS_BEFORE_FAILURE
                                     ? "the last part of the trace"
                                     : "the trace");
    TH_SAY(lines, "Getting past it takes at least %s%s.%s", TH_SIZE_AT(oom, "needed_bytes"),
           room.text, replayed.text);
    int64_t count = th_get_number(oom, "count"), later = th_get_number(oom, "later_allocations");
    if (count > 1)
        TH_SAY(lines, "That is the last of %" PRId64 " requests that failed.", count);
    if (later)
        TH_SAY(lines, "The program went on, with %" PRId64 " more allocation%s.", later,
               th_plural((uint64_t)later));
}

void th_write_failure(FILE *out, const json_t *oom) {
    if (json_array_size(json_object_get(oom, "frames"))) {
        fputs("\nThe request that failed\n", out);
        th_write_callers(out, json_object_get(oom, "frames"), 2);
    }
}
