/* The HTML page that torch.cuda._memory_viz.trace_plot writes around a snapshot. */
#ifndef TH_ANALYSIS_VIEWER_PAGE_H
#define TH_ANALYSIS_VIEWER_PAGE_H

#include "analysis/read/content.h"

/* Replaces the page by the file that is embedded in it. Any other page is left as it is. */
bool th_unwrap_page(th_content *page, th_message *error);

#endif
