/* The text of a line that a stack names, from the source file on this machine. */
#ifndef TH_ANALYSIS_SOURCE_LINE_H
#define TH_ANALYSIS_SOURCE_LINE_H

#include "analysis/render/json_parts.h"

/* JSON null unless `file` is source code that has not changed since the trace was written. */
json_t *th_source_line(const char *file, int64_t line, const char *trace_path);

#endif
