/* What a snapshot's annotations say of its history: where steps end, and when optimizers ran. */
#ifndef TH_ANALYSIS_SNAPSHOT_ANNOTATIONS_H
#define TH_ANALYSIS_SNAPSHOT_ANNOTATIONS_H

#include "analysis/read/snapshot.h"

/* The history must have been read. */
void th_read_snapshot_annotations(th_value annotations, th_snapshot *snapshot);

#endif
