#include "analysis/render/replay_result.h"

#include "analysis/render/json_parts.h"

static json_t *oom_json(const th_trace *trace, const th_replay *replay) {
    if (replay->outcome != TH_REPLAY_OUT_OF_MEMORY)
        return json_null();
    th_message place = th_trace_locate(trace, &trace->events.items[replay->failed_event]);
    json_t *json = json_object();
    json_object_set_new(json, "pass", th_json_quantity((int64_t)replay->passes.count));
    json_object_set_new(json, "event", th_json_quantity((int64_t)replay->failed_event + 1));
    json_object_set_new(json, "location", json_string(place.text));
    th_put_oom(json, &replay->oom);
    return json;
}

static json_t *passes_json(const th_replay *replay) {
    json_t *passes = json_array();
    for (size_t i = 0; i < replay->passes.count; i++) {
        const th_replay_pass *pass = &replay->passes.items[i];
        json_t *json = json_object();
        json_object_set_new(json, "peak_committed_bytes",
                            th_json_quantity(pass->peak_committed_bytes));
        json_object_set_new(json, "driver_calls", th_json_quantity(pass->driver_calls));
        json_object_set_new(json, "host_waits", th_json_quantity(pass->host_waits));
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

json_t *th_replay_json(const th_trace *trace, const th_replay *replay, int64_t min_capacity) {
    json_t *json = json_object();
    json_object_set_new(json, "device", th_json_quantity((int64_t)trace->device));
    json_object_set_new(json, "events", th_json_quantity((int64_t)trace->events.count));
    json_object_set_new(json, "capacity_bytes",
                        th_json_quantity((int64_t)replay->options.capacity));
    json_object_set_new(json, "peak_requested_bytes",
                        th_json_quantity((int64_t)trace->peak_requested_bytes));
    json_object_set_new(json, "peak_committed_bytes",
                        th_json_quantity(replay->peak_committed_bytes));
    json_object_set_new(json, "min_capacity_bytes", th_json_quantity(min_capacity));
    json_object_set_new(json, "oom", oom_json(trace, replay));
    json_object_set_new(json, "passes", passes_json(replay));
    json_object_set_new(json, "recorded", recorded_json(&trace->recording));
    json_object_set_new(json, "warnings", th_json_warnings(trace));
    return json;
}
