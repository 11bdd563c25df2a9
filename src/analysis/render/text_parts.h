/* Pieces that the text of several commands shares. They read the JSON of an answer. */
#ifndef TH_ANALYSIS_TEXT_PARTS_H
#define TH_ANALYSIS_TEXT_PARTS_H

#include "analysis/render/json_parts.h"
#include "base/size_text.h"

#include <stdio.h>

#define TH_SAY(lines, ...)                                                                         \
    json_array_append_new(lines, json_string(th_message_of(__VA_ARGS__).text))
#define TH_SIZE_AT(object, key) TH_SIZE(th_get_number(object, key))

static inline double th_percent(int64_t part, int64_t whole) {
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

/* " in step 3", or nothing for a moment of a trace without steps. */
th_message th_in_step(const json_t *moment);
void th_end_line_with(FILE *out, const char *name);
/* What the trace's format cannot show. */
void th_say_limits(json_t *lines, const th_trace *trace);
void th_write_summary(FILE *out, const json_t *document);
void th_write_file_name(FILE *out, const json_t *document);
void th_write_heading(FILE *out, const json_t *document);
int64_t th_sum_from(const json_t *list, size_t first, const char *key);
void th_write_more(FILE *out, const json_t *list, size_t rows);
void th_write_holders(FILE *out, const char *title, const json_t *list, const char *key,
                      size_t rows);
void th_write_callers(FILE *out, const json_t *frames, int indent);

#endif
