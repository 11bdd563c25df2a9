/* What a recording says of its blocks after their allocation. The first walk gathers it. */
#ifndef TH_ANALYSIS_RECORDING_LABELS_H
#define TH_ANALYSIS_RECORDING_LABELS_H

#include "analysis/model/ranges.h"
#include "analysis/model/trace.h"

typedef struct th_labelled_block {
    uint64_t birth; /* the number of its ALLOC record */
    th_keeper keeper;
} th_labelled_block;

typedef struct th_lasting_label {
    uint32_t module;
    uint8_t kind;
} th_lasting_label;

/* A zeroed one is empty. */
typedef struct th_labels {
    th_trace *trace; /* until the first walk has ended */
    /* A block is labelled as a weight, say, only once its owner is found, though it was one all
     * along. So later walks give a block its last label from its allocation on. Gradients are the
     * exception, since a block does become one later. */
    th_key_map lasting_by_birth;
    TH_ARRAY(th_lasting_label) lasting;
    TH_ARRAY(th_labelled_block) blocks; /* by block */
    TH_ARRAY(th_keeper) kept; /* blocks with a keeper that were freed since the latest step */
    th_ranges ranges;
    th_key_map outside; /* the addresses of weights that lie in no block */
    uint64_t outside_bytes;
} th_labels;

/* Takes each event of a walk, and corrects the label of its `block`. */
void th_labels_follow(th_labels *labels, const th_trace_event *event, th_trace_block *block);
void th_labels_add_keeper(th_labels *labels, size_t block, uint32_t description);
/* For weights of the trace's device at whose address no block starts. */
void th_labels_add_stray_weights(th_labels *labels, uint64_t address, uint64_t size);
/* At the end of a walk. After the first, the trace gets its keepers and any warning. */
void th_labels_finish(th_labels *labels);
void th_labels_release(th_labels *labels);

#endif
