/* The keys that open each answer: what was read. */
#ifndef TH_ANALYSIS_DOCUMENT_H
#define TH_ANALYSIS_DOCUMENT_H

#include "analysis/render/json_parts.h"

json_t *th_start_document(const th_trace *trace, const char *path);

#endif
