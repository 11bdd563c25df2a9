/* A file's bytes with their wrappings taken off: gzip, UTF-16, a byte-order mark, and the HTML page
 * of PyTorch's viewer. The name of the file plays no part. */
#ifndef TH_ANALYSIS_CONTENT_H
#define TH_ANALYSIS_CONTENT_H

#include "analysis/support/memory.h"
#include "analysis/support/text.h"

typedef TH_ARRAY(char) th_content;

typedef bool th_content_test(th_slice start);

/* The path "-" is standard input. Loading stops after a few MiB if they are not `wanted`, and those
 * are then the content. Free content->items, whatever the result. */
bool th_load_content(const char *path, th_content_test *wanted, th_content *content,
                     th_message *error);

static inline th_slice th_content_slice(const th_content *content) {
    return (th_slice){content->items, content->count};
}

#endif
