/* Finds the steps of a trace that does not mark them, and the loops outside its steps. */
#ifndef TH_ANALYSIS_STEPS_H
#define TH_ANALYSIS_STEPS_H

#include "analysis/model/trace.h"

/* Sets the trace's loops, once. Where it has no marks and whole iterations repeat, this also sets
 * its anchor, so that walks make the marks, and measures it again. */
void th_infer_steps(th_trace *trace);

#endif
