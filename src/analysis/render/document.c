#include "analysis/render/document.h"

#include <inttypes.h>

json_t *th_start_document(const th_trace *trace, const char *path) {
    static const char *const formats[] = {[TH_FORMAT_SNAPSHOT] = "snapshot",
                                          [TH_FORMAT_LIFETIMES] = "lifetimes",
                                          [TH_FORMAT_MEMSCOPE] = "msmemscope",
                                          [TH_FORMAT_TALLYHEAP] = "tallyheap",
                                          [TH_FORMAT_PROFILER] = "profiler",
                                          [TH_FORMAT_NPU_OPERATORS] = "npu_operator_memory",
                                          [TH_FORMAT_NPU_RECORD] = "npu_memory_record"};
    uint64_t events = trace->inherited_count + trace->alloc_count + trace->free_count;
    json_t *json =
        json_pack("{so ss ss sI sI sI sI sb so}", "file", th_json_text(path), "format",
                  formats[trace->format], "description", th_trace_describe(trace).text, "device",
                  (json_int_t)trace->device, "devices", (json_int_t)trace->device_count, "events",
                  (json_int_t)events, "steps", (json_int_t)trace->step_count, "steps_inferred",
                  trace->anchor.is_set, "warnings", th_json_warnings(trace));
    json_object_set_new(json, "rank", th_json_rank(trace));
    return json;
}
