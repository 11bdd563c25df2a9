#include "analysis/render/failure_answer.h"

#include "analysis/render/report_answer.h"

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

const char *th_explain_unknown_reserve(void) {
    return "the trace cannot tell why a free range that would hold it was not used. It may belong "
           "to a graph that was captured earlier, so record from the start of the program";
}

static int64_t verdict_of(const json_t *oom) {
    return th_oom_verdict_named(th_get_text(oom, "verdict"));
}

static json_t *allocators_json(const th_failure *failure) {
    json_t *list = json_array();
    for (th_allocator_kind kind = 0; kind < TH_ALLOCATOR_COUNT; kind++) {
        const th_fit *fit = &failure->fits[kind];
        bool is_judged = failure->shortage.room_bytes && fit->min_capacity_bytes != TALLY_UNSET;
        json_array_append_new(
            list, json_pack("{ss so so sb}", "allocator", th_allocator_name(kind),
                            "min_capacity_bytes", th_json_quantity(fit->min_capacity_bytes),
                            "gets_past", is_judged ? json_boolean(fit->gets_past) : json_null(),
                            "is_recorded", kind == failure->shortage.allocator));
    }
    return list;
}

static void put_capacities(json_t *json, const th_failure *failure, const th_trace *trace) {
    const th_shortage *shortage = &failure->shortage;
    uint64_t room = shortage->room_bytes;
    th_put_count(json, "needed_bytes", shortage->needed_bytes);
    bool takes_more =
        th_step_exceeds(shortage, shortage->needed_bytes + shortage->private_idle_bytes);
    json_object_set_new(
        json, "step_bytes",
        th_json_quantity(takes_more ? (int64_t)shortage->peaks.step.bytes : TALLY_UNSET));
    th_put_count(json, "private_idle_bytes", shortage->private_idle_bytes);
    json_object_set_new(json, "room_bytes", th_json_quantity(room ? (int64_t)room : TALLY_UNSET));
    json_object_set_new(json, "was_growing",
                        room && trace->alloc_count ? json_boolean(th_is_growing(shortage, room))
                                                   : json_null());
    json_object_set_new(json, "min_capacity_bytes",
                        th_json_quantity(failure->fits[TH_ALLOCATOR_TALLYHEAP].min_capacity_bytes));
    json_object_set_new(json, "lower_bound", json_true());
    json_object_set_new(json, "allocators", allocators_json(failure));
    bool is_judged = room && shortage->allocator != TH_ALLOCATOR_COUNT &&
                     failure->fits[shortage->allocator].min_capacity_bytes != TALLY_UNSET;
    json_object_set_new(
        json, "is_reproduced",
        is_judged ? json_boolean(!failure->fits[shortage->allocator].contradicts_recording)
                  : json_null());
}

json_t *th_failure_json(th_report *report) {
    const th_failure *failure = &report->failure;
    const th_trace_block *request = &failure->moment.block;
    if (!report->trace->oom_count)
        return json_null();
    json_t *json =
        th_json_site(th_site_label(&report->sites, th_site_of(&report->sites, request)).text,
                     &report->sites, request->stack);
    th_put_oom(json, &failure->shortage.oom);
    json_object_set_new(json, "device_free_bytes",
                        th_json_quantity(failure->shortage.oom.device_free_bytes));
    json_object_set_new(json, "location",
                        json_string(th_trace_locate(report->trace, &failure->moment.event).text));
    th_put_count(json, "count", report->trace->oom_count);
    th_put_count(json, "later_allocations", report->trace->allocs_after_oom);
    put_capacities(json, failure, report->trace);
    th_put_moment(json, report, &failure->moment);
    return json;
}

static th_message cause_of(const json_t *oom) {
    int64_t verdict = verdict_of(oom), needed = th_get_number(oom, "needed_bytes");
    int64_t room = th_get_number(oom, "room_bytes");
    int64_t idle = th_get_number(oom, "private_idle_bytes");
    if (verdict == TALLY_OOM_HELD_OUTSIDE && idle && needed + idle > room)
        return th_message_of("the idle memory that would serve it belongs to a private pool, such "
                             "as a graph's");
    if (!verdict && th_get_number(oom, "largest_free_bytes") >= th_get_number(oom, "request_bytes"))
        return th_message_of("%s", th_explain_unknown_reserve());
    if (verdict == TALLY_OOM_FRAGMENTED && !room && th_get_number(oom, "device_free_bytes"))
        return th_message_of("enough memory is cached, but in pieces, and a limit on the allocator "
                             "seems to forbid more");
    if (verdict == TALLY_OOM_OVER_LIMIT && !room)
        return th_message_of("the device had memory to spare, which points to a limit on the "
                             "allocator, such as set_per_process_memory_fraction");
    if ((verdict == TALLY_OOM_FULL || verdict == TALLY_OOM_OVER_LIMIT) && needed <= room)
        return th_message_of("the job %s %s",
                             th_get_flag(oom, "was_growing") ? "was still growing, and filling"
                                                             : "had all but filled",
                             verdict == TALLY_OOM_FULL ? "the device" : "the allocator's limit");
    return th_message_of("%s", th_explain_oom(verdict));
}

static uint64_t least_of(const json_t *oom) {
    return (uint64_t)(th_get_number(oom, "needed_bytes") +
                      th_get_number(oom, "private_idle_bytes"));
}

void th_say_step_demand(json_t *lines, uint64_t bytes) {
    TH_SAY(lines,
           "A step like the one before takes %s with any allocator, now that the optimizer has "
           "its state.",
           TH_SIZE(bytes));
}

static void say_need(json_t *lines, const json_t *oom) {
    int64_t idle = th_get_number(oom, "private_idle_bytes");
    th_message room = {""};
    if (th_has_number(oom, "limit_bytes"))
        room = th_message_of(", where the limit was %s", TH_SIZE_AT(oom, "limit_bytes"));
    else if (th_has_number(oom, "device_free_bytes") && th_has_number(oom, "committed_bytes"))
        room =
            th_message_of(", where the allocator held %s and the device had %s more",
                          TH_SIZE_AT(oom, "committed_bytes"), TH_SIZE_AT(oom, "device_free_bytes"));
    TH_SAY(lines,
           "Getting past it takes at least %s%s. That is a lower bound: the trace does not show "
           "what the job would have needed next.",
           TH_SIZE(least_of(oom)), room.text);
    if (idle)
        TH_SAY(lines,
               "It includes %s that lies idle in private pools, which no allocator can lend.",
               TH_SIZE(idle));
    if (th_get_number(oom, "step_bytes"))
        th_say_step_demand(lines, (uint64_t)th_get_number(oom, "step_bytes"));
}

/* A snapshot does not name its kind of device, but its frames may show torch_npu. */
static bool is_on_an_npu(const th_trace *trace) {
    const th_trace_names *names = &trace->names;
    const char *device = th_names_text(names, trace->device_name);
    if (trace->format == TH_FORMAT_MEMSCOPE || th_text_starts(device, "npu") ||
        th_text_starts(device, "ascend"))
        return true;
    for (size_t i = 0; i < names->frames.count; i++)
        if (strstr(th_names_text(names, names->frames.items[i].file), "torch_npu"))
            return true;
    return false;
}

const char *th_expandable_setting(const th_trace *trace) {
    return is_on_an_npu(trace) ? "PYTORCH_NPU_ALLOC_CONF=expandable_segments:True"
                               : "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
}

th_message th_describe_choice(const th_trace *trace, const bool is_enough[TH_ALLOCATOR_COUNT]) {
    if (is_enough[TH_ALLOCATOR_PYTORCH])
        return th_message_of("PyTorch's own allocator is enough, %s expandable segments",
                             is_enough[TH_ALLOCATOR_EXPANDABLE] ? "with or without" : "without");
    if (is_enough[TH_ALLOCATOR_EXPANDABLE])
        return th_message_of("PyTorch's own setting is enough (%s)", th_expandable_setting(trace));
    return th_message_of("%s", is_enough[TH_ALLOCATOR_TALLYHEAP]
                                   ? "neither of PyTorch's modes is enough, but tallyheap is"
                                   : "none of the three allocators is enough");
}

void th_say_not_reproduced(json_t *lines, const char *allocator) {
    TH_SAY(lines,
           "The replay of %s does not fail where the job did. It starts from an empty cache and "
           "default settings, so the job may need more than it shows, with any allocator.",
           allocator);
}

static void say_allocators(json_t *lines, const json_t *oom, const th_trace *trace) {
    bool gets_past[TH_ALLOCATOR_COUNT], any_gets_past = false;
    th_message capacities = {""};
    const char *recorded = "";
    for (size_t kind = 0; kind < TH_ALLOCATOR_COUNT; kind++) {
        const json_t *row = json_array_get(json_object_get(oom, "allocators"), kind);
        any_gets_past |= gets_past[kind] = th_get_flag(row, "gets_past");
        if (th_get_flag(row, "is_recorded"))
            recorded = th_get_text(row, "allocator");
        if (th_get_number(row, "min_capacity_bytes"))
            capacities =
                th_message_of("%s%s %s with %s", capacities.text, *capacities.text ? "," : "",
                              TH_SIZE_AT(row, "min_capacity_bytes"), th_get_text(row, "allocator"));
    }
    if (!*capacities.text)
        return;
    TH_SAY(lines, "Replays of %s up to that request take%s.",
           trace->last_oom_position > TH_EVENTS_BEFORE_FAILURE ? "the last part of the trace"
                                                               : "the trace",
           capacities.text);
    int64_t verdict = verdict_of(oom);
    if (verdict == TALLY_OOM_FRAGMENTED && th_get_number(oom, "room_bytes"))
        TH_SAY(lines, "To get past it on this device, %s.%s",
               th_describe_choice(trace, gets_past).text,
               any_gets_past && th_get_flag(oom, "was_growing")
                   ? " The job was still growing, so it may run out again later."
                   : "");
    else if (any_gets_past && th_get_flag(oom, "was_growing") &&
             (verdict == TALLY_OOM_FULL || verdict == TALLY_OOM_OVER_LIMIT))
        TH_SAY(lines,
               "Another allocator would serve this request, and leave at most %s for all that "
               "follows.",
               TH_SIZE(th_less((uint64_t)th_get_number(oom, "room_bytes"), least_of(oom))));
    if (json_is_false(json_object_get(oom, "is_reproduced")))
        th_say_not_reproduced(lines, recorded);
}

void th_say_failure(json_t *lines, const json_t *oom, const th_trace *trace) {
    bool has_stack = json_array_size(json_object_get(oom, "frames")) > 0;
    TH_SAY(lines, "Out of memory%s: a request for %s failed%s%.300s, and %s.", th_in_step(oom).text,
           TH_SIZE_AT(oom, "request_bytes"), has_stack ? " at " : "",
           has_stack ? th_get_text(oom, "site") : "", cause_of(oom).text);
    int64_t count = th_get_number(oom, "count"), later = th_get_number(oom, "later_allocations");
    if (count > 1)
        TH_SAY(lines, "That is the last of %" PRId64 " requests that failed.", count);
    if (later)
        TH_SAY(lines, "The program went on, with %" PRId64 " more allocation%s.", later,
               th_plural((uint64_t)later));
    say_need(lines, oom);
    say_allocators(lines, oom, trace);
}

static void write_allocators(FILE *out, const json_t *rows) {
    bool has_heading = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *gets_past = json_object_get(row, "gets_past");
        if (!th_get_number(row, "min_capacity_bytes"))
            continue;
        if (!has_heading)
            fprintf(out, "\n%-20s%24s  Gets past it on this device\n", "Allocator",
                    "Capacity, lower bound");
        has_heading = true;
        fprintf(out, "%-20s%24s  %s%s\n", th_get_text(row, "allocator"),
                TH_SIZE_AT(row, "min_capacity_bytes"),
                json_is_null(gets_past)   ? "cannot tell"
                : json_is_true(gets_past) ? "yes"
                                          : "no",
                th_get_flag(row, "is_recorded") ? " (recorded)" : "");
    }
}

void th_write_failure(FILE *out, const json_t *oom) {
    write_allocators(out, json_object_get(oom, "allocators"));
    if (json_array_size(json_object_get(oom, "frames"))) {
        fputs("\nThe request that failed\n", out);
        th_write_callers(out, json_object_get(oom, "frames"), 2);
    }
}
