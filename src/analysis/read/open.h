/* Tells a file's format from its content, and reads it into the event model. */
#ifndef TH_ANALYSIS_OPEN_H
#define TH_ANALYSIS_OPEN_H

#include "analysis/model/trace.h"

/* `device` is an index, a name, or NULL for the one with the most events.
 * After a failure there is nothing to release. */
bool th_open_trace(const char *path, const char *device, th_trace *trace, th_message *error);

#endif
