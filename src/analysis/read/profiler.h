/* The Chrome traces of torch.profiler, which have memory events with profile_memory=True. */
#ifndef TH_ANALYSIS_PROFILER_H
#define TH_ANALYSIS_PROFILER_H

#include "analysis/model/trace.h"

/* True for any tool's Chrome trace, which the reader names if it has no memory events. */
bool th_is_chrome_trace(th_slice content);
bool th_read_profiler(th_slice content, const char *device, th_trace *trace, th_message *error);

#endif
