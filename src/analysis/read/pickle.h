/* Pickle protocols 2 to 5, data only. Nothing is imported or called: an opcode that would is
 * refused. The parser has no recursion, so nesting has no limit. */
#ifndef TH_ANALYSIS_PICKLE_H
#define TH_ANALYSIS_PICKLE_H

#include "analysis/read/value.h"

bool th_is_pickle(th_slice content);
/* Texts point into `content`. Bytes after the pickle's end are ignored. */
bool th_parse_pickle(th_slice content, th_values *values, th_value *root, th_message *error);

#endif
