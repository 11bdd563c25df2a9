/* Writers of other tools' formats. They stream, and leave errors in `out` for the caller to find.
 */
#ifndef TH_ANALYSIS_EXPORT_H
#define TH_ANALYSIS_EXPORT_H

#include "analysis/model/trace.h"

#include <stdio.h>

/* A pickle, in the opcodes that PyTorch's viewer knows. */
void th_export_snapshot(FILE *out, const th_trace *trace);
/* The JSON trace event format, which Perfetto and chrome://tracing open. */
void th_export_perfetto(FILE *out, const th_trace *trace);
/* One row for each block. It is also a lifetimes file. */
void th_export_csv(FILE *out, const th_trace *trace);

#endif
