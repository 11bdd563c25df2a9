/* PyTorch's skip_actions leaves whole kinds of entry out of a history, and does not say so. */
#ifndef TH_ANALYSIS_SNAPSHOT_GAPS_H
#define TH_ANALYSIS_SNAPSHOT_GAPS_H

#include "analysis/read/snapshot.h"

/* Mends the history, or drops one that cannot be mended. Either way the trace gets a warning. */
void th_mend_skipped_actions(th_snapshot *snapshot, th_trace *trace);

#endif
