/* Buffer lifetimes: a table with the columns lower, upper and size. A buffer lives over
 * [lower, upper), so at one instant frees come before allocations. */
#ifndef TH_ANALYSIS_LIFETIMES_H
#define TH_ANALYSIS_LIFETIMES_H

#include "analysis/model/trace.h"

/* True if a line near the top names at least two of the columns. */
bool th_is_lifetimes(th_slice content);
bool th_read_lifetimes(th_slice content, th_trace *trace, th_message *error);

#endif
