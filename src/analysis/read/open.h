/* Tells a file's format from its content, and reads it into the event model. */
#ifndef TH_ANALYSIS_OPEN_H
#define TH_ANALYSIS_OPEN_H

#include "analysis/model/log.h"
#include "analysis/model/trace.h"

typedef enum th_opened {
    TH_OPENED_TRACE,
    TH_OPENED_MESSAGES,  /* they were added to the log */
    TH_OPENED_QUIET_LOG, /* any other text */
    TH_OPENED_IDLE,      /* a recording without events: the trace has only its process and rank */
    TH_OPENED_NOTHING
} th_opened;

/* `device` is an index, a name, or NULL for one that ran out of memory, or else the busiest.
 * Unless it is a trace there is nothing to release, and the error says why it is none. */
th_opened th_open_file(const char *path, const char *device, th_trace *trace, th_log *log,
                       th_message *error);
bool th_open_trace(const char *path, const char *device, th_trace *trace, th_message *error);

#endif
