#include "analysis/render/replay_result.h"

static json_t *quantity(int64_t value) {
    return value == TALLY_UNSET ? json_null() : json_integer(value);
}

static json_t *oom_json(const th_trace *trace, const th_replay *replay) {
    if (replay->outcome != TH_REPLAY_OUT_OF_MEMORY)
        return json_null();
    const tally_oom *oom = &replay->oom;
    th_message place = th_trace_locate(trace, &trace->events.items[replay->failed_event]);
    json_t *json = json_object();
    json_object_set_new(json, "pass", quantity((int64_t)replay->passes.count));
    json_object_set_new(json, "event", quantity((int64_t)replay->failed_event + 1));
    json_object_set_new(json, "location", json_string(place.text));
    json_object_set_new(json, "verdict", json_string(tally_oom_verdict_name(oom->verdict)));
    json_object_set_new(json, "request_bytes", quantity(oom->request_bytes));
    json_object_set_new(json, "allocated_bytes", quantity(oom->allocated_bytes));
    json_object_set_new(json, "pending_bytes", quantity(oom->pending_bytes));
    json_object_set_new(json, "cached_bytes", quantity(oom->cached_bytes));
    json_object_set_new(json, "committed_bytes", quantity(oom->committed_bytes));
    json_object_set_new(json, "largest_free_bytes", quantity(oom->largest_free_bytes));
    json_object_set_new(json, "limit_bytes", quantity(oom->limit_bytes));
    return json;
}

static json_t *passes_json(const th_replay *replay) {
    json_t *passes = json_array();
    for (size_t i = 0; i < replay->passes.count; i++) {
        const th_replay_pass *pass = &replay->passes.items[i];
        json_t *json = json_object();
        json_object_set_new(json, "peak_committed_bytes", quantity(pass->peak_committed_bytes));
        json_object_set_new(json, "driver_calls", quantity(pass->driver_calls));
        json_object_set_new(json, "host_waits", quantity(pass->host_waits));
        json_array_append_new(passes, json);
    }
    return passes;
}

static json_t *recorded_json(const th_recording *recording) {
    if (!recording->is_known)
        return json_null();
    return json_pack("{sI sI sb}", "peak_committed_bytes",
                     (json_int_t)recording->peak_committed_bytes, "cached_at_start_bytes",
                     (json_int_t)recording->cached_at_start_bytes, "comparable",
                     th_recording_is_comparable(recording));
}

static json_t *warnings_json(const th_trace *trace) {
    json_t *warnings = json_array();
    for (size_t i = 0; i < trace->warnings.count; i++)
        json_array_append_new(warnings, json_string(trace->warnings.items[i].text));
    return warnings;
}

json_t *th_replay_json(const th_trace *trace, const th_replay *replay, int64_t min_capacity) {
    json_t *json = json_object();
    json_object_set_new(json, "device", quantity((int64_t)trace->device));
    json_object_set_new(json, "events", quantity((int64_t)trace->events.count));
    json_object_set_new(json, "capacity_bytes", quantity((int64_t)replay->options.capacity));
    json_object_set_new(json, "peak_requested_bytes",
                        quantity((int64_t)trace->peak_requested_bytes));
    json_object_set_new(json, "peak_committed_bytes", quantity(replay->peak_committed_bytes));
    json_object_set_new(json, "min_capacity_bytes", quantity(min_capacity));
    json_object_set_new(json, "oom", oom_json(trace, replay));
    json_object_set_new(json, "passes", passes_json(replay));
    json_object_set_new(json, "recorded", recorded_json(&trace->recording));
    json_object_set_new(json, "warnings", warnings_json(trace));
    return json;
}
