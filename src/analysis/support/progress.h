/* One line on standard error while work runs long. Nothing is shown unless that is a terminal. */
#ifndef TH_ANALYSIS_PROGRESS_H
#define TH_ANALYSIS_PROGRESS_H

#include "base/compiler.h"

/* Reads the clock, so call it once in many thousands of items. */
void th_progress_show(const char *activity, uint64_t done, uint64_t total);
void th_progress_clear(void);

#endif
