/* The one event model: every reader produces it, and every analysis starts from it.
 *
 * A trace is the history of one device. Each block is allocated by exactly one event and freed by
 * at most one later event. Readers repair what a file gets wrong, and say so in the warnings. */
#ifndef TH_ANALYSIS_TRACE_H
#define TH_ANALYSIS_TRACE_H

#include "analysis/support/memory.h"
#include "analysis/support/text.h"

/* Bounds each size and each total, which keeps all sums far from overflow. */
#define TH_TRACE_MAX_BYTES (TH_GIB * TH_MIB)

typedef enum th_trace_format { TH_FORMAT_SNAPSHOT, TH_FORMAT_LIFETIMES } th_trace_format;

typedef struct th_trace_block {
    uint64_t size; /* requested */
    uint64_t stream;
    uint64_t address; /* where it was recorded, or 0 */
} th_trace_block;

typedef enum th_event_kind {
    TH_EVENT_INHERIT, /* allocates a block that was live before the history began */
    TH_EVENT_ALLOC,
    TH_EVENT_FREE
} th_event_kind;

typedef struct th_trace_event {
    th_event_kind kind;
    size_t block;
    uint64_t origin; /* the entry of a snapshot's history, or the line of a lifetimes file */
} th_trace_event;

/* What the allocator that made the recording held. */
typedef struct th_recording {
    bool is_known;
    uint64_t peak_committed_bytes;
    uint64_t cached_at_start_bytes; /* committed less requested, where the history begins */
} th_recording;

typedef struct th_trace {
    th_trace_format format;
    uint64_t device;
    size_t device_count; /* those of the file that hold events or memory */
    TH_ARRAY(th_trace_block) blocks;
    TH_ARRAY(th_trace_event) events;
    TH_ARRAY(th_message) warnings;
    th_recording recording;
    /* Set by th_trace_measure. */
    uint64_t peak_requested_bytes;
    size_t inherited_count;
    size_t stream_count;
} th_trace;

size_t th_trace_add_block(th_trace *trace, th_trace_block block);
void th_trace_add_event(th_trace *trace, th_event_kind kind, size_t block, uint64_t origin);
void th_trace_warn(th_trace *trace, const char *format, ...) TH_PRINTF(2);

/* Fills in the totals. False if they exceed TH_TRACE_MAX_BYTES. */
bool th_trace_measure(th_trace *trace, th_message *error);

/* Where to find an event in the file, such as "line 12" or "device_traces[0][381]". */
th_message th_trace_locate(const th_trace *trace, const th_trace_event *event);

/* False if the recorded allocator began with enough cache to distort a comparison of peaks. */
bool th_recording_is_comparable(const th_recording *recording);

void th_trace_release(th_trace *trace);

#endif
