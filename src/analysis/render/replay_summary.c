#include "analysis/render/replay_result.h"

#include "analysis/render/failure_answer.h"

#include <inttypes.h>

static bool really_failed(const th_script *script, th_allocator_kind allocator, uint64_t capacity) {
    return script->has_failed_request && allocator == script->shortage.allocator &&
           capacity <= script->shortage.room_bytes;
}

static bool is_outgrown(const th_script *script, uint64_t capacity) {
    return script->has_failed_request && script->shortage.oom.verdict != TALLY_OOM_FRAGMENTED &&
           th_is_filling(&script->shortage, capacity);
}

bool th_replay_passes(const th_replay_result *result, size_t index) {
    th_replay_options options = result->replays[index].options;
    return result->replays[index].outcome == TH_REPLAY_COMPLETED &&
           !(result->has_capacity &&
             (really_failed(result->script, options.allocator, options.capacity) ||
              is_outgrown(result->script, options.capacity)));
}

static void say_outgrown(json_t *lines, const th_script *script, uint64_t capacity) {
    TH_SAY(lines, "Do not expect %s to be enough: the job needed %s at that request%s.",
           TH_SIZE(capacity),
           TH_SIZE(script->shortage.needed_bytes + script->shortage.private_idle_bytes),
           script->trace->alloc_count ? ", and was still growing" : "");
    if (th_step_exceeds(&script->shortage, capacity))
        th_say_step_demand(lines, script->shortage.peaks.step.bytes);
}

static void say_one(json_t *lines, const th_replay_result *result) {
    const th_script *script = result->script;
    th_replay_options options = result->replays[0].options;
    if (!script->has_failed_request || !result->has_capacity ||
        result->replays[0].outcome != TH_REPLAY_COMPLETED)
        return;
    if (really_failed(script, options.allocator, options.capacity))
        TH_SAY(lines, "%s is not enough: this allocator ran out of memory with %s.",
               TH_SIZE(options.capacity), TH_SIZE(script->shortage.room_bytes));
    else if (is_outgrown(script, options.capacity))
        say_outgrown(lines, script, options.capacity);
    else
        TH_SAY(lines, "%s gets past that request. The trace cannot tell whether it is enough.",
               TH_SIZE(options.capacity));
}

/* Without a capacity, the question is the device on which the job failed, if it did. */
static void say_choice(json_t *lines, const th_replay_result *result) {
    const th_script *script = result->script;
    uint64_t capacity = result->has_capacity         ? result->replays[0].options.capacity
                        : script->has_failed_request ? script->shortage.room_bytes
                                                     : 0;
    bool is_enough[TH_ALLOCATOR_COUNT];
    for (size_t i = 0; i < TH_ALLOCATOR_COUNT; i++)
        is_enough[i] =
            result->has_capacity ? th_replay_passes(result, i) : result->fits[i].gets_past;
    if (!capacity || script->shortage.is_unexplained)
        return;
    if (is_outgrown(script, capacity))
        say_outgrown(lines, script, capacity);
    else
        TH_SAY(lines, "%s %s%s, %s.",
               script->has_failed_request ? "To get past that request on" : "On",
               result->has_capacity ? "" : "the job's ", TH_SIZE(capacity),
               th_describe_choice(script->trace, is_enough).text);
}

static void say_failure(json_t *lines, const th_replay_result *result) {
    const th_script *script = result->script;
    uint64_t count = script->trace->oom_count;
    if (script->has_failed_request)
        TH_SAY(lines,
               "The job ran out of memory at a request for %s, and the trace does not show what it "
               "would have needed next. Each figure is a lower bound.%s",
               TH_SIZE(script->shortage.oom.request_bytes),
               result->has_capacity ? "" : " The peaks leave that request out.");
    else if (count)
        TH_SAY(lines,
               "%" PRIu64
               " request%s failed, and the program went on. The replay leaves %s out, so "
               "each figure is a lower bound for a run in which none fails.",
               count, th_plural(count), count == 1 ? "it" : "them");
    if (script->shortage.is_unexplained)
        TH_SAY(lines, "A request for %s failed, and %s.",
               TH_SIZE(script->shortage.oom.request_bytes), th_explain_unknown_reserve());
}

json_t *th_replay_summary(const th_replay_result *result) {
    const th_script *script = result->script;
    json_t *lines = json_array();
    say_failure(lines, result);
    if (result->count == 1)
        say_one(lines, result);
    else
        say_choice(lines, result);
    bool has_model = false;
    for (size_t i = 0; i < result->count; i++) {
        th_allocator_kind allocator = result->replays[i].options.allocator;
        has_model |= allocator != TH_ALLOCATOR_TALLYHEAP;
        if (result->fits[i].contradicts_recording)
            th_say_not_reproduced(lines, th_allocator_name(allocator));
    }
    if (script->pool_count)
        TH_SAY(lines, "Private pools keep their memory for as long as they did in the recording.");
    if (has_model)
        TH_SAY(lines, "PyTorch's figures come from a model of its CUDA allocator.");
    return lines;
}
