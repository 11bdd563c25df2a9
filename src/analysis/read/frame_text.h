/* Stacks as profilers write them. */
#ifndef TH_ANALYSIS_FRAME_TEXT_H
#define TH_ANALYSIS_FRAME_TEXT_H

#include "analysis/model/names.h"

/* "train.py(12): step". Any other text is taken for the name of a function. */
th_trace_frame th_read_frame_text(th_trace_names *names, th_slice text);
/* Such frames, the innermost first, with `separator` between them. */
uint32_t th_read_stack_text(th_trace_names *names, th_slice text, char separator);

#endif
