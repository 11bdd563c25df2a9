/* Recognises files that people pass by mistake, so that the error can say what to pass instead. */
#ifndef TH_ANALYSIS_OTHER_FORMATS_H
#define TH_ANALYSIS_OTHER_FORMATS_H

#include "analysis/support/text.h"

/* What a file with this start is and what to do about it, to follow "it is". NULL for anything
 * else. The first takes the file's bytes, and the second its text once no reader wants it. */
const char *th_describe_binary(th_slice start);
const char *th_describe_text(th_slice start);
/* False if control characters are as common as they are in binary data. */
bool th_looks_like_text(th_slice start);

#endif
