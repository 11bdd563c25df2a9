#include "analysis/render/replay_result.h"

#include "analysis/render/json_parts.h"

static json_t *oom_json(const th_script *script, const th_replay *replay) {
    if (replay->outcome != TH_REPLAY_OUT_OF_MEMORY)
        return json_null();
    th_message place = th_script_locate(script, replay->failed_call);
    json_t *json = json_object();
    json_object_set_new(json, "pass", th_json_quantity((int64_t)replay->passes.count));
    json_object_set_new(
        json, "event",
        th_json_quantity((int64_t)th_script_events(script, replay->failed_call) + 1));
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

static json_t *put_replay(json_t *json, const th_replay_result *result, size_t index) {
    const th_replay *replay = &result->replays[index];
    json_object_set_new(json, "allocator",
                        json_string(th_allocator_name(replay->options.allocator)));
    json_object_set_new(json, "peak_committed_bytes",
                        th_json_quantity(replay->peak_committed_bytes));
    json_object_set_new(json, "min_capacity_bytes",
                        th_json_quantity(result->fits[index].min_capacity_bytes));
    json_object_set_new(json, "oom", oom_json(result->script, replay));
    json_object_set_new(json, "passes", passes_json(replay));
    return json;
}

json_t *th_replay_json(const th_replay_result *result) {
    const th_script *script = result->script;
    const th_trace *trace = script->trace;
    json_t *json = json_object();
    th_put_count(json, "device", trace->device);
    th_put_count(json, "events", th_script_events(script, script->calls.count));
    th_put_count(json, "capacity_bytes", result->replays[0].options.capacity);
    th_put_count(json, "peak_requested_bytes", trace->peak_requested_bytes);
    if (result->count == 1) {
        put_replay(json, result, 0);
    } else {
        json_t *list = json_array();
        for (size_t i = 0; i < result->count; i++)
            json_array_append_new(list, put_replay(json_object(), result, i));
        json_object_set_new(json, "allocators", list);
    }
    json_object_set_new(json, "lower_bound", json_boolean(trace->oom_count));
    json_object_set_new(json, "recorded", recorded_json(&trace->recording));
    /* In text, the limits of the format are notes on standard error. */
    json_t *summary = th_replay_summary(result);
    for (size_t i = 0; i < trace->limits.count; i++)
        json_array_append_new(summary, th_json_text(trace->limits.items[i].text));
    json_object_set_new(json, "summary", summary);
    json_object_set_new(json, "warnings", th_json_warnings(trace));
    return json;
}
