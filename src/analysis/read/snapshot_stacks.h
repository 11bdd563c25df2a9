/* The lists of frames in a snapshot. They only describe, so a frame that is not understood is left
 * out, and never refused. */
#ifndef TH_ANALYSIS_SNAPSHOT_STACKS_H
#define TH_ANALYSIS_SNAPSHOT_STACKS_H

#include "analysis/model/names.h"
#include "analysis/read/value.h"

/* Remembers what it has read by address, since a pickle shares frames and lists of them. */
typedef struct th_snapshot_stacks {
    th_trace_names *names;
    th_key_map frames, stacks;
} th_snapshot_stacks;

uint32_t th_read_snapshot_stack(th_snapshot_stacks *known, th_value frames);
void th_snapshot_stacks_release(th_snapshot_stacks *known);

#endif
