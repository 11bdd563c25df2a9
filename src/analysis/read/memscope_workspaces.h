/* Tells torch_npu's two pools apart where msMemScope calls them both PTA. */
#ifndef TH_ANALYSIS_MEMSCOPE_WORKSPACES_H
#define TH_ANALYSIS_MEMSCOPE_WORKSPACES_H

#include "analysis/read/memscope_rows.h"

/* Moves the workspaces' rows to their own pool. The rows are those of one process and device. */
void th_find_memscope_workspaces(th_memscope_rows *rows, th_trace *trace);

#endif
