/* The data of the page's charts. Each is bounded in size, whatever the trace. */
#ifndef TH_ANALYSIS_CHARTS_H
#define TH_ANALYSIS_CHARTS_H

#include "analysis/answer/report.h"

#include <jansson.h>

json_t *th_charts_json(th_report *report);

#endif
