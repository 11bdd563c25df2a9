#include "analysis/read/profiler.h"

#include "analysis/read/frame_text.h"
#include "analysis/read/json.h"
#include "analysis/read/json_split.h"
#include "analysis/read/profiler_spans.h"
#include "analysis/support/progress.h"

#include <inttypes.h>

enum { EVENTS_PER_PROGRESS = 1 << 14 };

typedef struct reader {
    th_trace *trace;
    th_message *error;
    th_changes changes;
    th_profiler_spans spans;
    uint64_t position, process;
    size_t unreadable, of_other_processes;
    bool has_python, has_call_lines;
} reader;

static th_slice text_at(const json_t *object, const char *key) {
    const json_t *text = json_object_get(object, key);
    return json_is_string(text) ? (th_slice){json_string_value(text), json_string_length(text)}
                                : TH_SLICE("");
}

/* A tool that rewrites the trace may turn 512 into 512.0. TALLY_UNSET for any other value. */
static int64_t integer_at(const json_t *object, const char *key) {
    const json_t *number = json_object_get(object, key);
    th_value whole = th_value_of_double(json_real_value(number));
    if (json_is_real(number) && whole.kind != TH_VALUE_OTHER)
        return (int64_t)whole.number;
    return json_is_integer(number) ? json_integer_value(number) : TALLY_UNSET;
}

static int64_t bytes_at(const json_t *object, const char *key) {
    int64_t bytes = integer_at(object, key);
    return (uint64_t)bytes <= TH_TRACE_MAX_BYTES ? bytes : TALLY_UNSET;
}

/* Old releases write an id as a number in one event and as text in the next. */
static uint64_t id_at(const json_t *event, const char *key) {
    const json_t *id = json_object_get(event, key);
    if (json_is_string(id))
        return strtoull(json_string_value(id), NULL, 10);
    int64_t number = integer_at(event, key);
    return number == TALLY_UNSET ? 0 : (uint64_t)number;
}

static uint64_t nanoseconds_at(const json_t *event, const char *key) {
    double micro = json_number_value(json_object_get(event, key));
    if (micro <= 0 || micro >= 0x1p53)
        return 0;
    uint64_t whole = (uint64_t)micro;
    return whole * 1000 + (uint64_t)((micro - (double)whole) * 1000 + 0.5);
}

static th_profiler_span start_span(const json_t *event, th_profiler_span_kind kind, size_t number) {
    uint64_t start = nanoseconds_at(event, "ts");
    return (th_profiler_span){.kind = kind,
                              .thread = id_at(event, "pid") << 32 ^ id_at(event, "tid"),
                              .start_ns = start,
                              .end_ns = start + nanoseconds_at(event, "dur"),
                              .number = number};
}

/* The numbers are those of c10::DeviceType. */
static uint32_t device_of(reader *r, const json_t *args) {
    static const char *const types[] = {
        [1] = "cuda", [6] = "hip",   [12] = "xpu",          [13] = "mps",
        [15] = "hpu", [19] = "mtia", [20] = "privateuseone"};
    uint64_t type = id_at(args, "Device Type");
    int64_t index = bytes_at(args, "Device Id");
    th_message name = type < TH_COUNT(types) && types[type] ? th_message_of("%s", types[type])
                                                            : th_message_of("type%" PRIu64, type);
    name = th_message_of("%s:%" PRId64, name.text, index < 0 ? 0 : index);
    return th_names_add_text(&r->trace->names, th_slice_of(type ? name.text : "cpu"));
}

static bool read_memory(reader *r, const json_t *event, bool has_failed) {
    const json_t *args = json_object_get(event, "args");
    int64_t bytes = integer_at(args, "Bytes");
    bool frees = bytes < 0;
    uint64_t size = (uint64_t)bytes, address = id_at(args, "Addr");
    size = frees ? -size : size;
    if (bytes == TALLY_UNSET || (size > TH_TRACE_MAX_BYTES && !has_failed) ||
        !json_is_number(json_object_get(event, "ts")) ||
        integer_at(args, "Device Type") == TALLY_UNSET)
        return th_refuse(r->error,
                         "traceEvents[%" PRIu64 "]: a memory event needs numbers in 'ts', "
                         "'Device Type' and 'Bytes', and at most 1 PiB",
                         r->position);
    r->process = r->changes.count ? r->process : id_at(event, "pid");
    r->of_other_processes += id_at(event, "pid") != r->process;
    if (id_at(event, "pid") != r->process || !size)
        return true;
    th_profiler_span instant = start_span(event, TH_SPAN_CHANGE, r->changes.count);
    TH_APPEND(r->spans, instant);
    th_event_kind kind = has_failed ? TH_EVENT_OOM : frees ? TH_EVENT_FREE : TH_EVENT_ALLOC;
    th_add_change(&r->changes, (th_change){.event = {kind, 0, r->position, instant.start_ns},
                                           .block = {.size = th_min(size, TH_TRACE_MAX_BYTES),
                                                     .address = address},
                                           .key = address,
                                           .allocated = bytes_at(args, "Total Allocated"),
                                           .reserved = bytes_at(args, "Total Reserved"),
                                           .device = device_of(r, args)});
    return true;
}

/* "train.py:12" */
static th_trace_frame read_place(th_trace_names *names, th_slice text) {
    const char *colon = memrchr(text.data, ':', text.size);
    if (!colon)
        return (th_trace_frame){0};
    return (th_trace_frame){
        .file = th_names_add_text(names, (th_slice){text.data, (size_t)(colon - text.data)}),
        .line = (uint32_t)th_min(strtoull(colon + 1, NULL, 10), INT32_MAX)};
}

static void read_span(reader *r, const json_t *event, th_profiler_span_kind kind) {
    th_trace_names *names = &r->trace->names;
    const json_t *args = json_object_get(event, "args");
    th_profiler_span span = start_span(event, kind, r->position);
    span.name = th_names_add_text(names, text_at(event, "name"));
    span.stack = th_read_stack_text(names, text_at(args, "Call stack"), ';');
    span.call_from = read_place(names, text_at(args, "CallFrom"));
    r->has_python |= kind == TH_SPAN_PYTHON || span.stack;
    r->has_call_lines |= span.call_from.line || span.stack;
    TH_APPEND(r->spans, span);
}

/* On Windows, older releases leave the backslashes of paths unescaped. */
static json_t *parse_event(th_slice text) {
    json_t *event = th_load_json(text);
    if (event || !th_slice_has(text, "\\"))
        return event;
    char *copy = memcpy(th_resize(NULL, text.size, 1), text.data, text.size);
    for (size_t i = 0; i < text.size; i++)
        copy[i] = (char)(copy[i] == '\\' ? '/' : copy[i]);
    event = th_load_json((th_slice){copy, text.size});
    free(copy);
    return event;
}

static bool read_event(reader *r, th_slice text) {
    static const struct {
        const char *quoted;
        th_profiler_span_kind kind;
    } categories[] = {{"\"cpu_op\"", TH_SPAN_OPERATOR},
                      {"\"python_function\"", TH_SPAN_PYTHON},
                      {"\"Operator\"", TH_SPAN_OPERATOR},
                      {"\"user_annotation\"", TH_SPAN_ANNOTATION}};
    bool has_failed = th_slice_has(text, "\"[OutOfMemory]\"");
    bool is_memory = has_failed || th_slice_has(text, "\"[memory]\""), done = true;
    size_t category = 0;
    while (category < TH_COUNT(categories) && !th_slice_has(text, categories[category].quoted))
        category++;
    is_memory &= category == TH_COUNT(categories) || !th_slice_has(text, "\"dur\""); /* a span */
    if (!is_memory && category == TH_COUNT(categories))
        return true;
    json_t *event = parse_event(text);
    r->unreadable += !event;
    if (is_memory && !event)
        done = th_refuse(r->error, "traceEvents[%" PRIu64 "]: a memory event is not valid JSON",
                         r->position);
    else if (is_memory)
        done = read_memory(r, event, has_failed);
    else if (th_slice_is(text_at(event, "ph"), "X"))
        read_span(r, event, categories[category].kind);
    json_decref(event);
    return done;
}

/* Returns the text from the opening bracket of the events on. The format also allows a bare
 * list. */
static th_slice find_events(th_slice content) {
    th_slice list = th_slice_trim(content), first;
    if (!th_slice_skip(&list, TH_SLICE("[")))
        return th_json_from_key(content, "traceEvents");
    return th_json_take(&list, &first) && th_json_from_key(first, "ph").size
               ? th_slice_trim(content)
               : TH_SLICE("");
}

static bool read_events(reader *r, th_slice content) {
    th_slice rest = find_events(content), text;
    bool done =
        th_slice_skip(&rest, TH_SLICE("[")) || th_refuse(r->error, "'traceEvents' is not a list");
    for (; done && th_json_take(&rest, &text); r->position++) {
        done = read_event(r, text);
        if ((r->position + 1) % EVENTS_PER_PROGRESS == 0)
            th_progress_show("Reading", content.size - rest.size, content.size);
    }
    th_progress_clear();
    if (done && !th_slice_starts(rest, TH_SLICE("]")))
        return th_refuse(r->error, "the JSON is %s at traceEvents[%" PRIu64 "]",
                         rest.size ? "damaged" : "cut off", r->position);
    if (done && !r->changes.count)
        return th_refuse(
            r->error, "it is %s",
            th_json_from_key(content, "schemaVersion").size
                ? "a torch.profiler trace without memory events; profile with "
                  "profile_memory=True, and with_stack=True for lines of code"
                : "a Chrome trace without torch.profiler's memory events; pass the "
                  "trace that it was exported from, or torch_npu's operator_memory.csv");
    return done;
}

/* The CPU allocator's total before its first event. */
static int64_t first_total(const th_changes *changes, const th_trace_names *names) {
    for (const th_change *c = changes->items; c < changes->items + changes->count; c++) {
        int64_t size = c->event.kind == TH_EVENT_OOM ? 0 : (int64_t)c->block.size;
        if (c->allocated > 0 && th_is_cpu(names, c->device))
            return c->event.kind == TH_EVENT_FREE ? c->allocated + size
                   : c->allocated > size          ? c->allocated - size
                                                  : 0;
    }
    return 0;
}

/* ATen's MapAllocator, which holds a DataLoader's batches and mapped files, reports its blocks on
 * the CPU with a total of 0 and their own size as reserved. This adds them to the true totals. */
static void count_mapped_blocks(th_changes *changes, const th_trace_names *names) {
    th_key_map is_mapped = {0};
    int64_t total = first_total(changes, names), mapped = 0;
    for (th_change *c = changes->items; c < changes->items + changes->count; c++) {
        if (c->allocated == TALLY_UNSET || !th_is_cpu(names, c->device))
            continue;
        int64_t size = (int64_t)c->block.size;
        size_t maps = false;
        if (c->event.kind == TH_EVENT_ALLOC)
            th_key_map_set(&is_mapped, c->key, maps = !c->allocated);
        else if (c->event.kind == TH_EVENT_FREE)
            maps = th_key_map_take(&is_mapped, c->key);
        if (maps == true)
            mapped += c->event.kind == TH_EVENT_ALLOC ? size : -size;
        else if (maps == TH_NOWHERE && !c->allocated && size != total)
            c->block.size = 0; /* it was mapped before the profile, and is in no total */
        else
            total = c->allocated;
        mapped = mapped < 0 ? 0 : (int64_t)th_min((uint64_t)mapped, TH_TRACE_MAX_BYTES);
        c->allocated = total + mapped;
        c->reserved = 0;
    }
    th_key_map_release(&is_mapped);
}

static json_t *parse_member(th_slice content, const char *key) {
    th_slice rest = th_json_from_key(content, key), text;
    return th_json_take(&rest, &text) ? th_load_json(text) : NULL;
}

static void read_metadata(th_slice content, th_trace *trace) {
    json_t *job = parse_member(content, "distributedInfo");
    json_t *devices = parse_member(content, "deviceProperties");
    int64_t rank = bytes_at(job, "rank");
    trace->rank_plus_one = rank == TALLY_UNSET ? 0 : (uint64_t)rank + 1;
    if (th_text_starts(th_names_text(&trace->names, trace->device_name), "cuda"))
        for (size_t i = 0; i < json_array_size(devices); i++)
            if (id_at(json_array_get(devices, i), "id") == trace->device)
                trace->last_oom.device_total_bytes =
                    bytes_at(json_array_get(devices, i), "totalGlobalMem");
    json_decref(job);
    json_decref(devices);
}

/* The profiler does not note what was free, so only a request that could never fit has a cause. */
static void judge_last_failure(const th_changes *changes, th_trace *trace) {
    tally_oom *oom = &trace->last_oom;
    for (const th_change *c = changes->items; c < changes->items + changes->count; c++) {
        if (c->event.kind != TH_EVENT_OOM || c->device != trace->device_name)
            continue;
        bool is_full = oom->device_total_bytes > 0 && c->allocated != TALLY_UNSET &&
                       c->allocated + (int64_t)c->block.size > oom->device_total_bytes;
        oom->verdict = is_full ? TALLY_OOM_FULL : 0;
    }
}

static void say_limits(const reader *r) {
    th_trace *trace = r->trace;
    if (th_is_cpu(&trace->names, trace->device_name))
        th_trace_add_limit(trace, "On the CPU, torch.profiler counts only the tensors that were "
                                  "made while it ran, so earlier weights are left out.");
    else
        th_trace_add_limit(trace, "A profiler's trace has no streams or segments, and its sizes "
                                  "are as the allocator rounded them.");
    if (!r->has_python)
        th_trace_add_limit(trace, "It names operators but no lines of code; profile with "
                                  "with_stack=True for those.");
    else if (!r->has_call_lines)
        th_trace_add_limit(trace, "Its lines of code are those where each function starts.");
    if (r->unreadable)
        th_trace_warn(trace,
                      "%zu event%s with invalid JSON left out of the stacks; no size changes",
                      r->unreadable, th_plural(r->unreadable));
    if (r->of_other_processes)
        th_trace_warn(trace, "the trace merges several processes, and only the first is read; "
                             "pass each one's own file");
}

bool th_is_chrome_trace(th_slice content) {
    return find_events(content).size > 0;
}

bool th_read_profiler(th_slice content, const char *device, th_trace *trace, th_message *error) {
    reader r = {.trace = trace, .error = error};
    trace->format = TH_FORMAT_PROFILER;
    bool done = read_events(&r, content);
    if (done) {
        th_apply_spans(&r.spans, &r.changes, &trace->names);
        th_sort_changes(&r.changes);
        count_mapped_blocks(&r.changes, &trace->names);
        done = th_trace_from_changes(&r.changes, device, trace, error);
    }
    if (done) {
        read_metadata(content, trace);
        judge_last_failure(&r.changes, trace);
        say_limits(&r);
    }
    free(r.spans.items);
    free(r.changes.items);
    return done;
}
