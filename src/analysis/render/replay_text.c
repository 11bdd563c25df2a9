#include "analysis/render/replay_result.h"

#include "analysis/render/failure_answer.h"
#include "base/size_text.h"

#include <inttypes.h>

static void write_setting(FILE *out, const th_trace *trace, const th_replay *replay) {
    fputs(th_trace_describe(trace).text, out);
    fprintf(out, ": %zu event%s on %zu stream%s\n", trace->events.count,
            th_plural(trace->events.count), trace->stream_count, th_plural(trace->stream_count));
    if (trace->device_count > 1)
        fprintf(out, "The file has %zu devices; --device chooses another.\n", trace->device_count);
    if (trace->inherited_count == trace->blocks.count && trace->format == TH_FORMAT_SNAPSHOT)
        fputs("Its history has no allocation, so only the state is replayed. To record one, call\n"
              "torch.cuda.memory._record_memory_history() first.\n",
              out);
    fprintf(out, "Replayed on %s with a capacity of %s\n\n",
            replay->options.virtual_memory ? "sim" : "sim-plain",
            TH_SIZE(replay->options.capacity));
}

static void write_size(FILE *out, const char *label, int64_t bytes) {
    if (bytes != TALLY_UNSET)
        fprintf(out, "%-26s%12s\n", label, TH_SIZE(bytes));
}

static void write_held(FILE *out, const char *label, uint64_t bytes, const th_trace *trace) {
    fprintf(out, "%-26s%12s", label, TH_SIZE(bytes));
    if (bytes)
        fprintf(out, "   efficiency %.3f", (double)trace->peak_requested_bytes / (double)bytes);
    fputc('\n', out);
}

static void write_peaks(FILE *out, const th_trace *trace, const th_replay *replay,
                        int64_t min_capacity) {
    const th_recording *recording = &trace->recording;
    write_size(out, "Peak requested", (int64_t)trace->peak_requested_bytes);
    if (replay->outcome == TH_REPLAY_COMPLETED)
        write_held(out, "Peak committed, tallyheap", (uint64_t)replay->peak_committed_bytes, trace);
    if (recording->is_known)
        write_held(out, "Peak committed, recorded", recording->peak_committed_bytes, trace);
    if (min_capacity != TALLY_UNSET)
        fprintf(out, "%-26s%12s   --capacity %" PRIu64 "MiB\n", "Smallest capacity",
                TH_SIZE(min_capacity), (uint64_t)min_capacity / TH_MIB);
    if (recording->is_known && !th_recording_is_comparable(recording))
        fprintf(out,
                "\nThis comparison is unfair: the recorded allocator already held %s of cache\n"
                "when the history began, left by work that the replay does not see.\n",
                TH_SIZE(recording->cached_at_start_bytes));
}

static void write_passes(FILE *out, const th_replay *replay) {
    fputs("\nPass  Peak committed  Driver calls  Host waits\n", out);
    for (size_t i = 0; i < replay->passes.count; i++) {
        const th_replay_pass *pass = &replay->passes.items[i];
        fprintf(out, "%4zu%16s%14" PRId64 "%12" PRId64 "\n", i + 1,
                TH_SIZE(pass->peak_committed_bytes), pass->driver_calls, pass->host_waits);
    }
}

static void write_oom(FILE *out, const th_trace *trace, const th_replay *replay) {
    const tally_oom *oom = &replay->oom;
    fprintf(out, "\nOut of memory in pass %zu at event %zu of %zu, %s\nVerdict: %s (%s)\n",
            replay->passes.count, replay->failed_event + 1, trace->events.count,
            th_trace_locate(trace, &trace->events.items[replay->failed_event]).text,
            tally_oom_verdict_name(oom->verdict), th_explain_oom(oom->verdict));
    write_size(out, "  request", oom->request_bytes);
    write_size(out, "  allocated", oom->allocated_bytes);
    write_size(out, "  pending", oom->pending_bytes);
    write_size(out, "  cached", oom->cached_bytes);
    write_size(out, "  committed", oom->committed_bytes);
    write_size(out, "  largest free range", oom->largest_free_bytes);
    write_size(out, "  free on the device", oom->device_free_bytes);
    write_size(out, "  limit", oom->limit_bytes);
}

void th_write_replay_text(FILE *out, const th_trace *trace, const th_replay *replay,
                          int64_t min_capacity) {
    write_setting(out, trace, replay);
    write_peaks(out, trace, replay, min_capacity);
    write_passes(out, replay);
    if (replay->outcome == TH_REPLAY_OUT_OF_MEMORY)
        write_oom(out, trace, replay);
}
