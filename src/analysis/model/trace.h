/* The one event model: every reader produces it, and every analysis walks it (see walk.h).
 *
 * A trace is the history of one device. Each block is allocated by exactly one event and freed by
 * at most one later event. Readers repair what a file gets wrong, and say so in the warnings.
 * A reader either stores the events here, or leaves a source that reads them anew for each walk. */
#ifndef TH_ANALYSIS_TRACE_H
#define TH_ANALYSIS_TRACE_H

#include "analysis/model/names.h"

#include <tallyheap/tallyheap.h>

/* Bounds each size and each total, which keeps all sums far from overflow. */
#define TH_TRACE_MAX_BYTES (TH_GIB * TH_MIB)

/* Asks a reader for a device that ran out of memory, or else the one with the most events. */
#define TH_BUSIEST_DEVICE UINT64_MAX

typedef enum th_trace_format {
    TH_FORMAT_SNAPSHOT,
    TH_FORMAT_LIFETIMES,
    TH_FORMAT_MEMSCOPE,
    TH_FORMAT_TALLYHEAP,
    TH_FORMAT_PROFILER,
    TH_FORMAT_NPU_OPERATORS,
    TH_FORMAT_NPU_RECORD
} th_trace_format;

/* What a block is to the model that uses it. */
typedef enum th_memory_kind {
    TH_KIND_UNKNOWN,
    TH_KIND_WEIGHTS,
    TH_KIND_GRADIENTS,
    TH_KIND_OPTIMIZER,
    TH_KIND_ACTIVATIONS,
    TH_KIND_TEMPORARIES,
    TH_KIND_OTHER,
    TH_KIND_COUNT
} th_memory_kind;

/* What the framework was doing at an allocation. */
typedef enum th_phase {
    TH_PHASE_UNKNOWN,
    TH_PHASE_FORWARD,
    TH_PHASE_BACKWARD,
    TH_PHASE_OPTIMIZER
} th_phase;

typedef struct th_trace_block {
    uint64_t size; /* requested */
    uint64_t stream;
    uint64_t address;  /* where it was recorded, or 0 */
    uint64_t rounding; /* allocated less requested */
    uint32_t stack;
    uint32_t tag, module;  /* texts */
    uint16_t private_pool; /* counted from 1 within the trace, or 0 */
    uint8_t kind, phase;   /* as the file states them */
} th_trace_block;

/* The first six kinds are about a block. For the others, th_trace_block only carries the event's
 * figures. */
typedef enum th_event_kind {
    TH_EVENT_INHERIT, /* allocates a block that was live before the history began */
    TH_EVENT_ALLOC,
    TH_EVENT_FREE,
    TH_EVENT_RETIRE,    /* the block is pending until its FREE, but still counts as requested */
    TH_EVENT_TAG,       /* the block has a new tag; only a source gives this */
    TH_EVENT_KIND,      /* the block has a new kind and module; only a source gives this */
    TH_EVENT_COMMITTED, /* `size` is the new total */
    TH_EVENT_PENDING,   /* `size` is the new total of freed blocks that wait for a stream */
    TH_EVENT_SEGMENT,   /* the range has memory, taken from the driver in one piece */
    TH_EVENT_MAP,       /* the range has memory, mapped into a reservation */
    TH_EVENT_UNMAP,     /* it no longer has, whichever way it came */
    TH_EVENT_STEP,      /* a step ends */
    TH_EVENT_OOM        /* a request failed */
} th_event_kind;

typedef struct th_trace_event {
    th_event_kind kind;
    size_t block;     /* a source may use the number again after the block's FREE */
    uint64_t origin;  /* the entry, line or event of the file */
    uint64_t time_ns; /* 0 if unknown */
} th_trace_event;

typedef struct th_source {
    void (*rewind)(struct th_source *source);
    /* False at the end. `block` is not set for FREE and RETIRE, and has only what is new for TAG
     * and KIND. */
    bool (*next)(struct th_source *source, th_trace_event *event, th_trace_block *block);
    void (*close)(struct th_source *source);
} th_source;

/* What the allocator that made the recording held. */
typedef struct th_recording {
    bool is_known;
    uint64_t peak_committed_bytes;
    uint64_t cached_at_start_bytes; /* committed less requested, where the history begins */
} th_recording;

/* Where a trace has no marks, its steps may be counted by an allocation that looks like this. */
typedef struct th_anchor {
    bool is_set;
    uint32_t stack;
    uint64_t size; /* 0 for any */
} th_anchor;

/* What the running program said keeps a site's blocks alive. */
typedef struct th_keeper {
    uint32_t stack;       /* of one of the blocks */
    uint32_t description; /* a text, such as "the list `losses` in train.py" */
    uint64_t bytes, blocks;
} th_keeper;

/* The pinned host memory of a file, where the trace is that of another device. */
typedef struct th_pinned_memory {
    uint32_t device_name; /* a text that --device takes, or 0 if the file has none */
    uint64_t start_bytes, peak_bytes, end_bytes;
} th_pinned_memory;

/* The process that wrote a recording. */
typedef struct th_process {
    uint64_t id, parent_id; /* 0 if unknown */
    bool is_idle;           /* it has no events, which is why the file was refused */
} th_process;

typedef struct th_trace {
    th_trace_format format;
    uint64_t device;
    uint32_t device_name;   /* a text, where the file has one */
    size_t device_count;    /* those of the file that hold events or memory */
    uint64_t rank_plus_one; /* 0 if the file names none */
    th_process process;
    th_trace_names names;
    TH_ARRAY(th_trace_block) blocks;
    TH_ARRAY(th_trace_event) events;
    th_source *source;
    TH_ARRAY(th_message) warnings;
    TH_ARRAY(th_message) limits; /* whole sentences on what this kind of file cannot show */
    bool lacks_blocks;           /* the file has only totals, and the blocks just add up to them */
    bool has_earlier_memory;     /* a recording states that memory was committed before it began */
    bool lacks_frees;            /* so a block that seems live may not be */
    bool has_other_allocator;    /* it is neither tallyheap's pool nor one of PyTorch's two modes */
    bool is_observed;            /* a recording of an allocator that is not tallyheap */
    tally_oom last_oom; /* as far as the file states it; the rest is TALLY_UNSET, or verdict 0 */
    th_anchor anchor;
    const struct th_loops *loops; /* set by th_infer_steps, and released with `names` */
    TH_ARRAY(th_keeper) keepers;
    th_pinned_memory pinned;
    /* Set by th_trace_measure. A position counts the events of a walk, from 1. */
    th_recording recording;
    uint64_t peak_requested_bytes;
    uint64_t start_position; /* of the last inherited block */
    uint64_t peak_position, last_alloc_position, last_oom_position, end_position;
    uint64_t alloc_count, free_count, inherited_count, step_count, oom_count;
    uint64_t allocs_after_oom;
    uint32_t last_oom_stack;
    size_t stream_count;
    bool has_stacks, has_tags, has_times, has_kinds;
} th_trace;

size_t th_trace_add_block(th_trace *trace, th_trace_block block);
void th_trace_add_event(th_trace *trace, th_trace_event event);
/* Adds an event together with a new block, whose number it returns. */
size_t th_trace_add(th_trace *trace, th_trace_event event, th_trace_block block);
void th_trace_warn(th_trace *trace, const char *format, ...) TH_PRINTF(2);
void th_trace_add_limit(th_trace *trace, const char *format, ...) TH_PRINTF(2);

/* A report of running out of memory in which only the request is known. */
tally_oom th_bare_oom(uint64_t request);

/* The inverse of tally_oom_verdict_name, or 0. */
int64_t th_oom_verdict_named(const char *name);
/* Fills in the totals. False if they exceed TH_TRACE_MAX_BYTES. */
bool th_trace_measure(th_trace *trace, th_message *error);

/* Where to find an event in the file, such as "line 12" or "device_traces[0][381]". */
th_message th_trace_locate(const th_trace *trace, const th_trace_event *event);
/* Such as "PyTorch snapshot, device 0". */
th_message th_trace_describe(const th_trace *trace);

/* False if the recorded allocator began with enough cache to distort a comparison of peaks. */
bool th_recording_is_comparable(const th_recording *recording);

/* Gives up the events, after which the trace cannot be walked. Its names and totals remain. */
void th_trace_drop_events(th_trace *trace);
void th_trace_release(th_trace *trace);

#endif
