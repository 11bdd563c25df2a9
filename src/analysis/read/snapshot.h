/* One device of a PyTorch memory snapshot, as the file states it: the final state and the history
 * that led there. No file names its PyTorch version, so the layout is told by the keys present. */
#ifndef TH_ANALYSIS_SNAPSHOT_H
#define TH_ANALYSIS_SNAPSHOT_H

#include "analysis/model/trace.h"
#include "analysis/read/value.h"

/* Stands for the device with the most events. */
#define TH_BUSIEST_DEVICE UINT64_MAX

typedef enum th_snapshot_action {
    TH_SNAPSHOT_ALLOC,
    TH_SNAPSHOT_FREE,
    TH_SNAPSHOT_COMMIT,
    TH_SNAPSHOT_DECOMMIT
} th_snapshot_action;

typedef struct th_snapshot_entry {
    th_snapshot_action action;
    th_trace_block block;
    size_t position; /* in the device's history, which also has entries that change nothing */
} th_snapshot_entry;

typedef struct th_snapshot {
    uint64_t device;
    size_t device_count;
    TH_ARRAY(th_snapshot_entry) history;
    bool has_final_state;
    TH_ARRAY(th_trace_block) final_blocks; /* those that are live or pending */
    uint64_t final_committed_bytes;
    size_t uneven_segments; /* those whose blocks do not add up to their size */
    uint64_t first_uneven_segment;
} th_snapshot;

/* `content_size` is that of the text behind `root`. Release the snapshot whatever the result. */
bool th_read_snapshot(th_value root, size_t content_size, uint64_t device, th_snapshot *snapshot,
                      th_message *error);
void th_snapshot_release(th_snapshot *snapshot);

#endif
