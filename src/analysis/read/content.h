/* A file's bytes, read piece by piece with their wrappings taken off: gzip, and on request the
 * encoding of text. The name of the file plays no part. */
#ifndef TH_ANALYSIS_CONTENT_H
#define TH_ANALYSIS_CONTENT_H

#include "analysis/support/memory.h"
#include "analysis/support/text.h"

typedef TH_ARRAY(char) th_content;

static inline th_slice th_content_slice(const th_content *content) {
    return (th_slice){content->items, content->count};
}

typedef struct th_input th_input;

/* The path "-" is standard input. Close the input, whatever the result. After this and after
 * th_input_decode, the content holds enough to tell its kind. */
bool th_input_open(const char *path, th_input **input, th_message *error);
/* From here on the content is UTF-8, made from the charset of its byte-order mark or else UTF-8. */
bool th_input_decode(th_input *input, th_message *error);
/* What has been read and not dropped. The caller may take it over, and leave it empty. */
th_content *th_input_content(th_input *input);
bool th_input_has_ended(const th_input *input);
bool th_input_read_all(th_input *input, th_message *error);
/* Forgets the first `count` bytes, and reads on. */
bool th_input_advance(th_input *input, size_t count, th_message *error);
void th_input_close(th_input *input);

#endif
