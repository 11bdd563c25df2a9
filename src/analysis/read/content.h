/* A file's bytes with their wrappings taken off: gzip, UTF-16, a byte-order mark, and the HTML page
 * of PyTorch's viewer. The name of the file plays no part. */
#ifndef TH_ANALYSIS_CONTENT_H
#define TH_ANALYSIS_CONTENT_H

#include "analysis/support/memory.h"
#include "analysis/support/text.h"

typedef TH_ARRAY(char) th_content;

/* The path "-" is standard input. Free content->items, whatever the result. */
bool th_load_content(const char *path, th_content *content, th_message *error);

static inline th_slice th_content_slice(const th_content *content) {
    return (th_slice){content->items, content->count};
}

#endif
