/* tallyheap's own traces. Opening one reads it through once, for its names and its devices. The
 * events are never stored: each walk reads them from the file again. */
#ifndef TH_ANALYSIS_RECORDING_H
#define TH_ANALYSIS_RECORDING_H

#include "analysis/model/trace.h"
#include "analysis/read/records.h"

/* `wanted` is a name such as "cuda:1", an index, or NULL for one that ran out of memory, or else
 * the busiest, and host memory comes last. The trace takes over `records`, whatever the result. */
bool th_read_recording(th_records records, const char *wanted, th_trace *trace, th_message *error);

#endif
