/* The out-of-memory messages of logs, as JSON and as text. */
#ifndef TH_ANALYSIS_MESSAGE_ANSWER_H
#define TH_ANALYSIS_MESSAGE_ANSWER_H

#include "analysis/model/log.h"
#include "analysis/render/text_parts.h"

/* The log has at least one message. The first leads, since it may have caused the others.
 * `is_recorded` if a trace shows the failure too, so that nothing is left to record. */
json_t *th_log_json(const th_log *log, bool is_recorded);
void th_write_log_text(FILE *out, const json_t *log, size_t rows);

#endif
