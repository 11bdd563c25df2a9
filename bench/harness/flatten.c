/* Usage: flatten TRACE EVENTS_FILE
 * Reads a trace as `tallyheap replay` does, once, so that its many replays start at once. */
#include "../../src/dry_run/driver/standin.h"
#include "analysis/read/open.h"
#include "analysis/replay/script.h"
#include "events.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_BAD_INPUT = 2 };

static void stop(int status, const char *path, const char *reason) {
    (void)fprintf(stderr, "%s%s%s\n", path, *path ? ": " : "", reason);
    exit(status);
}

/* Streams are numbered as they appear, but the default stream stays 0. */
static uint16_t stream_index(uint64_t stream) {
    static uint64_t known[TH_STANDIN_MAX_STREAMS];
    static uint16_t count = 1;
    for (uint16_t i = 0; i < count; i++)
        if (known[i] == stream)
            return i;
    if (count == TH_STANDIN_MAX_STREAMS)
        stop(EXIT_BAD_INPUT, "", "the trace has more streams than the stand-in driver");
    known[count] = stream;
    return count++;
}

/* Allocators differ on a request of no bytes, and none does any work for it. The harness has no
 * private pools, so their blocks are like any other. */
static size_t write_pass(FILE *file, const th_script *script) {
    size_t written = 0;
    for (size_t i = 0; i < script->calls.count; i++) {
        const th_call *call = &script->calls.items[i];
        if (!call->size || call->source == TH_FROM_POOL || call->source == TH_FROM_FAILURE)
            continue;
        const flat_event event = {call->size, call->slot, stream_index(call->stream),
                                  call->kind == TH_CALL_FREE};
        written += fwrite(&event, sizeof event, 1, file);
    }
    return written;
}

int main(int argc, char **argv) {
    if (argc != 3)
        stop(EXIT_FAILURE, "", "the arguments are TRACE EVENTS_FILE");
    th_trace trace;
    th_message error;
    if (!th_open_trace(argv[1], NULL, &trace, &error))
        stop(EXIT_BAD_INPUT, "", error.text);
    th_script script = th_script_of(&trace, TH_WHOLE_TRACE);
    if (trace.peak_requested_bytes == 0)
        stop(EXIT_BAD_INPUT, "", "it allocates nothing");
    FILE *file = fopen(argv[2], "wb");
    const size_t operations = file ? write_pass(file, &script) : 0;
    if (!file || ferror(file) || fclose(file) != 0)
        stop(EXIT_FAILURE, argv[2], "cannot be written");
    printf("{\"operations\": %zu, \"peak_requested\": %" PRIu64 ", \"roomy_capacity\": %" PRIu64
           "}\n",
           operations, trace.peak_requested_bytes, th_roomy_capacity(script.as_recorded));
    th_script_release(&script);
    th_trace_release(&trace);
    return 0;
}
