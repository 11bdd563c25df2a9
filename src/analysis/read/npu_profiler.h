/* The two tables of torch_npu's profiler. operator_memory.csv has a row for each block, and
 * memory_record.csv a row for each change of an allocator's totals. */
#ifndef TH_ANALYSIS_NPU_PROFILER_H
#define TH_ANALYSIS_NPU_PROFILER_H

#include "analysis/model/trace.h"

bool th_is_npu_table(th_slice content);
bool th_read_npu_table(th_slice content, const char *device, th_trace *trace, th_message *error);

#endif
