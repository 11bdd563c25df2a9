/* JSON, parsed by Jansson, as the same values that a pickle gives. */
#ifndef TH_ANALYSIS_JSON_H
#define TH_ANALYSIS_JSON_H

#include "analysis/read/value.h"

#include <jansson.h>

bool th_is_json(th_slice content);
/* A small object or array as Jansson holds it, or NULL. */
json_t *th_load_json(th_slice text);
bool th_parse_json(th_slice content, th_values *values, th_value *root, th_message *error);

#endif
