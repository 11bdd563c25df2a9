/* Finds the steps of a trace that repeats without marking them. */
#ifndef TH_ANALYSIS_STEPS_H
#define TH_ANALYSIS_STEPS_H

#include "analysis/model/trace.h"

/* Does nothing where the trace has marks or does not repeat. Otherwise it sets the trace's anchor,
 * from which walks make the marks, and measures the trace again. */
void th_infer_steps(th_trace *trace);

#endif
