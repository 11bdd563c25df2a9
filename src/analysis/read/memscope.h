/* The CSV dumps of Ascend's msMemScope, and of msleaks before it.
 *
 * The blocks are those of the framework's pools. The driver's own allocations (HAL) are their
 * segments, or the blocks themselves on a device where no pool was recorded. */
#ifndef TH_ANALYSIS_MEMSCOPE_H
#define TH_ANALYSIS_MEMSCOPE_H

#include "analysis/model/trace.h"

/* What --device calls the pinned host memory of a dump, and the number that asks for it. */
#define TH_MEMSCOPE_PINNED_NAME "ascend-pinned"
#define TH_MEMSCOPE_PINNED_DEVICE (TH_BUSIEST_DEVICE - 1)

bool th_is_memscope(th_slice content);
bool th_read_memscope(th_slice content, uint64_t device, th_trace *trace, th_message *error);

#endif
