/* Finds the out-of-memory messages in any text, of any length. */
#ifndef TH_ANALYSIS_READ_LOG_H
#define TH_ANALYSIS_READ_LOG_H

#include "analysis/model/log.h"
#include "analysis/read/content.h"

/* Reads the input to its end, and adds its messages to the log. */
bool th_read_log(th_input *input, const char *path, th_log *log, th_message *error);

#endif
