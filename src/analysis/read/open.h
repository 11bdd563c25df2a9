/* Tells a file's format from its content, and reads it into the event model. */
#ifndef TH_ANALYSIS_OPEN_H
#define TH_ANALYSIS_OPEN_H

#include "analysis/model/trace.h"
#include "analysis/read/snapshot.h"

/* `device` is an index or TH_BUSIEST_DEVICE. After a failure there is nothing to release. */
bool th_open_trace(const char *path, uint64_t device, th_trace *trace, th_message *error);

#endif
