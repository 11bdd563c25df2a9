/* The text of a line that a stack names, from the source file on this machine. */
#ifndef TH_ANALYSIS_SOURCE_LINE_H
#define TH_ANALYSIS_SOURCE_LINE_H

#include "analysis/render/json_parts.h"

/* JSON null unless the frame's file is source code that seems to be what the trace saw. */
json_t *th_source_line(const json_t *frame, const char *trace_path);

#endif
