/* The wordings of "out of memory" in PyTorch from 1.0 on, in torch_npu and in tallyheap. */
#ifndef TH_ANALYSIS_OOM_MESSAGE_H
#define TH_ANALYSIS_OOM_MESSAGE_H

#include "analysis/model/log.h"
#include "analysis/read/log_text.h"

/* The phrases that a log is searched for. A message has two, so a line that wraps within one leaves
 * the other whole. */
enum { TH_OOM_OPENINGS = 7 };
extern const char *const th_oom_openings[TH_OOM_OPENINGS];

/* Reads the text that starts with one of the openings. False if it is no message. */
bool th_read_oom_message(th_squeezed *squeezed, th_oom_message *message);

#endif
