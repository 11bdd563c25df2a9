/* JSON, parsed by Jansson, as the same values that a pickle gives. */
#ifndef TH_ANALYSIS_JSON_H
#define TH_ANALYSIS_JSON_H

#include "analysis/read/value.h"

bool th_is_json(th_slice content);
bool th_parse_json(th_slice content, th_values *values, th_value *root, th_message *error);

#endif
