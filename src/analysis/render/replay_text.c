#include "analysis/render/replay_result.h"

#include "analysis/render/failure_answer.h"
#include "base/size_text.h"

#include <inttypes.h>

static void write_setting(FILE *out, const th_script *script, const th_replay *replay) {
    const th_trace *trace = script->trace;
    size_t events = th_script_events(script, script->calls.count);
    fputs(th_trace_describe(trace).text, out);
    fprintf(out, ": %zu event%s on %zu stream%s\n", events, th_plural(events), trace->stream_count,
            th_plural(trace->stream_count));
    if (trace->device_count > 1)
        fprintf(out, "The file has %zu devices; --device chooses another.\n", trace->device_count);
    if (!trace->alloc_count && trace->format == TH_FORMAT_SNAPSHOT)
        fputs("Its history has no allocation, so only the state is replayed. To record one, call\n"
              "torch.cuda.memory._record_memory_history() first.\n",
              out);
    fprintf(out, "Replayed on %s with a capacity of %s\n\n",
            replay->options.virtual_memory ? "sim" : "sim-plain",
            TH_SIZE(replay->options.capacity));
}

enum { LABEL_WIDTH = 26, WIDE_LABEL_WIDTH = 36 };

static void write_size(FILE *out, int width, const char *label, int64_t bytes) {
    if (bytes != TALLY_UNSET)
        fprintf(out, "%-*s%12s\n", width, label, TH_SIZE(bytes));
}

static double efficiency(const th_trace *trace, uint64_t committed) {
    return committed ? (double)trace->peak_requested_bytes / (double)committed : 1;
}

static void write_held(FILE *out, int width, const char *holder, uint64_t bytes,
                       const th_trace *trace) {
    fprintf(out, "%-*s%12s", width, th_message_of("Peak committed, %s", holder).text,
            TH_SIZE(bytes));
    if (bytes)
        fprintf(out, "   efficiency %.3f", efficiency(trace, bytes));
    fputc('\n', out);
}

static void write_peaks(FILE *out, const th_replay_result *result) {
    const th_trace *trace = result->script->trace;
    const th_replay *replay = &result->replays[0];
    int64_t min_capacity = result->fits[0].min_capacity_bytes;
    th_allocator_kind allocator = replay->options.allocator;
    int width = allocator == TH_ALLOCATOR_EXPANDABLE ? WIDE_LABEL_WIDTH : LABEL_WIDTH;
    write_size(out, width, "Peak requested", (int64_t)trace->peak_requested_bytes);
    if (result->count == 1 && replay->outcome == TH_REPLAY_COMPLETED)
        write_held(out, width, th_allocator_name(allocator), (uint64_t)replay->peak_committed_bytes,
                   trace);
    if (trace->recording.is_known)
        write_held(out, width, "recorded", trace->recording.peak_committed_bytes, trace);
    if (result->count == 1 && min_capacity != TALLY_UNSET)
        fprintf(out, "%-*s%12s   --capacity %" PRIu64 "MiB\n", width,
                trace->oom_count ? "Capacity, lower bound" : "Smallest capacity",
                TH_SIZE(min_capacity), (uint64_t)min_capacity / TH_MIB);
    if (trace->recording.is_known && !th_recording_is_comparable(&trace->recording))
        fprintf(out,
                "\nThis comparison is unfair: the recorded allocator already held %s of cache\n"
                "when the history began, left by work that the replay does not see.\n",
                TH_SIZE(trace->recording.cached_at_start_bytes));
}

static void write_comparison(FILE *out, const th_replay_result *result) {
    const th_trace *trace = result->script->trace;
    fprintf(out, "\n%-20sPeak committed  Efficiency  Driver calls%23s\n", "Allocator",
            trace->oom_count ? "Capacity, lower bound" : "Smallest capacity");
    for (size_t i = 0; i < result->count; i++) {
        const th_replay *replay = &result->replays[i];
        int64_t calls = 0, min_capacity = result->fits[i].min_capacity_bytes;
        for (size_t pass = 0; pass < replay->passes.count; pass++)
            calls += replay->passes.items[pass].driver_calls;
        fprintf(out, "%-20s", th_allocator_name(replay->options.allocator));
        if (replay->outcome == TH_REPLAY_COMPLETED)
            fprintf(out, "%14s%12.3f%14" PRId64, TH_SIZE(replay->peak_committed_bytes),
                    efficiency(trace, (uint64_t)replay->peak_committed_bytes), calls);
        else
            fprintf(out, "%14s%12s%14s", "out of memory", "-", "-");
        fprintf(out, "%23s\n", min_capacity == TALLY_UNSET ? "-" : TH_SIZE(min_capacity));
    }
}

static void write_passes(FILE *out, const th_replay *replay) {
    fputs("\nPass  Peak committed  Driver calls  Host waits\n", out);
    for (size_t i = 0; i < replay->passes.count; i++) {
        const th_replay_pass *pass = &replay->passes.items[i];
        fprintf(out, "%4zu%16s%14" PRId64 "%12" PRId64 "\n", i + 1,
                TH_SIZE(pass->peak_committed_bytes), pass->driver_calls, pass->host_waits);
    }
}

static const char *explain(const th_script *script, const th_replay *replay) {
    const tally_oom *oom = &replay->oom;
    int64_t needed = oom->allocated_bytes + oom->request_bytes;
    if (oom->verdict == TALLY_OOM_HELD_OUTSIDE && script->pool_count)
        return "private pools hold the rest";
    if (oom->verdict == TALLY_OOM_FULL && needed <= (int64_t)replay->options.capacity)
        return "the job goes on to fill the device";
    if (oom->verdict == TALLY_OOM_OVER_LIMIT && needed <= oom->limit_bytes)
        return "the job goes on to fill the allocator's limit";
    return th_explain_oom(oom->verdict);
}

static void write_oom(FILE *out, const th_script *script, const th_replay *replay) {
    const tally_oom *oom = &replay->oom;
    th_message event =
        th_message_of("event %zu of %zu", th_script_events(script, replay->failed_call) + 1,
                      th_script_events(script, script->calls.count));
    bool is_recorded = script->calls.items[replay->failed_call].source == TH_FROM_FAILURE;
    fprintf(out, "\nOut of memory in pass %zu at %s, %s\nVerdict: %s (%s)\n", replay->passes.count,
            is_recorded ? "the request that failed in the job" : event.text,
            th_script_locate(script, replay->failed_call).text,
            tally_oom_verdict_name(oom->verdict), explain(script, replay));
    write_size(out, LABEL_WIDTH, "  request", oom->request_bytes);
    write_size(out, LABEL_WIDTH, "  allocated", oom->allocated_bytes);
    write_size(out, LABEL_WIDTH, "  pending", oom->pending_bytes);
    write_size(out, LABEL_WIDTH, "  cached", oom->cached_bytes);
    write_size(out, LABEL_WIDTH, "  committed", oom->committed_bytes);
    write_size(out, LABEL_WIDTH, "  largest free range", oom->largest_free_bytes);
    write_size(out, LABEL_WIDTH, "  free on the device", oom->device_free_bytes);
    write_size(out, LABEL_WIDTH, "  limit", oom->limit_bytes);
}

void th_write_replay_text(FILE *out, const th_replay_result *result) {
    const th_replay *replay = &result->replays[0];
    write_setting(out, result->script, replay);
    write_peaks(out, result);
    if (result->count > 1)
        write_comparison(out, result);
    else
        write_passes(out, replay);
    if (result->count == 1 && replay->outcome == TH_REPLAY_OUT_OF_MEMORY)
        write_oom(out, result->script, replay);
    json_t *document = json_pack("{so}", "summary", th_replay_summary(result));
    if (json_array_size(json_object_get(document, "summary")))
        fputc('\n', out);
    th_write_summary(out, document);
    json_decref(document);
}
