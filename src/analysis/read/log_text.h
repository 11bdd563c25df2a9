/* A message in a log, freed of what terminals, launchers and notebooks have done to it. */
#ifndef TH_ANALYSIS_LOG_TEXT_H
#define TH_ANALYSIS_LOG_TEXT_H

#include "analysis/support/text.h"

/* How much of a log one message can span, and how much of its first line counts as before it. */
enum { TH_MESSAGE_SPAN = 16384, TH_LEAD_SPAN = 512 };

/* The text is printable ASCII in lower case and without spaces, so that it is the same wherever its
 * lines wrap. */
typedef struct th_squeezed {
    char lead[TH_LEAD_SPAN + 1]; /* what its line has before the message */
    char text[2048];
    int64_t rank; /* that a launcher put before the line, or TALLY_UNSET */
} th_squeezed;

/* The message that starts `offset` bytes into the log. */
void th_squeeze(th_slice log, size_t offset, th_squeezed *squeezed);

#endif
