/* Joins a snapshot's history and final state into one trace, and warns where they disagree. */
#ifndef TH_ANALYSIS_SNAPSHOT_TRACE_H
#define TH_ANALYSIS_SNAPSHOT_TRACE_H

#include "analysis/read/snapshot.h"

/* Takes over the snapshot's names and segments. */
void th_trace_from_snapshot(th_snapshot *snapshot, th_trace *trace);

#endif
