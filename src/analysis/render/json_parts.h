/* Pieces that the JSON of several commands shares. Each returns a new reference. */
#ifndef TH_ANALYSIS_JSON_PARTS_H
#define TH_ANALYSIS_JSON_PARTS_H

#include "analysis/answer/moment.h"

#include <jansson.h>

/* Null for TALLY_UNSET. */
json_t *th_json_quantity(int64_t value);
/* Any bytes, such as a path, as valid text. */
json_t *th_json_text(const char *text);
/* Null if the trace names none. */
json_t *th_json_rank(const th_trace *trace);
json_t *th_json_warnings(const th_trace *trace);

static inline void th_put_count(json_t *object, const char *key, uint64_t value) {
    json_object_set_new(object, key, json_integer((json_int_t)value));
}

void th_put_oom(json_t *object, const tally_oom *oom);

/* An object with "site" and "frames". */
json_t *th_json_site(const char *label, const th_sites *sites, uint32_t stack);
/* The frames of a stack, the framework's too. */
json_t *th_json_whole_stack(const th_sites *sites, uint32_t stack);
/* The sites of a moment, the largest first. */
json_t *th_json_holders(const th_moment *moment, th_sites *sites);

/* These read what the above wrote. A missing number is 0, and a missing text is empty. */
static inline int64_t th_get_number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

/* A figure that is not known is null. */
static inline bool th_has_number(const json_t *object, const char *key) {
    return json_is_integer(json_object_get(object, key));
}

static inline bool th_get_flag(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static inline const char *th_get_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

#endif
