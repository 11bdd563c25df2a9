/* The report as one HTML page that needs nothing else. */
#ifndef TH_ANALYSIS_PAGE_H
#define TH_ANALYSIS_PAGE_H

#include "analysis/answer/report.h"

#include <jansson.h>
#include <stdio.h>

/* `document` is the JSON of one report or of several ranks. The charts are those of `shown`, which
 * is at `index` among the ranks. */
bool th_write_page(FILE *out, const json_t *document, th_report *shown, size_t index);

#endif
