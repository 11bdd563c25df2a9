/* Cuts JSON into its items without parsing them. A profiler's trace can run to gigabytes, and some
 * releases write names into it that are not valid JSON, so its events are parsed one by one. */
#ifndef TH_ANALYSIS_JSON_SPLIT_H
#define TH_ANALYSIS_JSON_SPLIT_H

#include "analysis/support/text.h"

/* `rest` starts within an array or an object. Takes its next item, key or value. False at the
 * closing bracket, with which `rest` then starts, or at the end of the text. */
bool th_json_take(th_slice *rest, th_slice *item);
/* The text from the value of a key of the outermost object onwards, or an empty one. */
th_slice th_json_from_key(th_slice document, const char *key);

#endif
