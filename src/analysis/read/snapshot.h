/* One device of a PyTorch memory snapshot, as the file states it: the final state and the history
 * that led there. No file names its PyTorch version, so the layout is told by the keys present. */
#ifndef TH_ANALYSIS_SNAPSHOT_H
#define TH_ANALYSIS_SNAPSHOT_H

#include "analysis/model/ranges.h"
#include "analysis/model/trace.h"
#include "analysis/read/value.h"

/* Asks for the history of pinned host memory, which --device knows by this name. */
#define TH_PINNED_DEVICE (TH_BUSIEST_DEVICE - 1)
#define TH_PINNED_NAME "cuda-pinned"

/* One of ALLOC, RETIRE, FREE, SEGMENT, MAP, UNMAP and OOM. */
typedef struct th_snapshot_entry {
    th_event_kind kind;
    bool was_mapped;   /* an UNMAP of part of a reservation */
    uint32_t position; /* in the device's history, which also has entries that change nothing */
    uint64_t time_ns;
    th_trace_block block;
} th_snapshot_entry;

typedef struct th_snapshot {
    uint64_t device;
    size_t device_count;
    TH_ARRAY(uint64_t) other_failed_devices;
    struct th_snapshot *pinned; /* NULL if the file has none, or this is it */
    TH_ARRAY(th_snapshot_entry) history;
    th_trace_names names;
    TH_ARRAY(uint64_t) step_ends_ns; /* from the annotations */
    tally_oom last_oom;
    bool has_final_state;
    bool denies_expandable;                   /* its settings say that segments are not */
    TH_ARRAY(th_snapshot_entry) final_blocks; /* ALLOC for a live one, RETIRE for a pending one */
    th_ranges final_segments;
    uint64_t final_committed_bytes;
    size_t uneven_segments; /* those whose blocks do not add up to their size */
    uint64_t first_uneven_segment;
    size_t strange_entries; /* with a size, but an unknown action */
    th_excerpt first_strange_action;
} th_snapshot;

/* A dict may have only so many keys, since each look-up passes over them all. */
enum { TH_MAX_RECORD_KEYS = 256 };

static inline bool th_is_snapshot_record(th_value value) {
    return value.kind == TH_VALUE_DICT && value.container->count <= TH_MAX_RECORD_KEYS;
}

static inline uint64_t th_snapshot_time_of(th_value fields) {
    th_value time = th_value_get(fields, "time_us");
    return time.kind == TH_VALUE_NATURAL && time.number <= INT64_MAX / 1000 ? time.number * 1000
                                                                            : 0;
}

/* `content_size` is that of the text behind `root`. Release the snapshot whatever the result. */
bool th_read_snapshot(th_value root, size_t content_size, uint64_t device, th_snapshot *snapshot,
                      th_message *error);
void th_snapshot_release(th_snapshot *snapshot);

#endif
