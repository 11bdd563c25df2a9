/* How this process was started. */
#ifndef TH_BASE_LAUNCH_H
#define TH_BASE_LAUNCH_H

#include "base/compiler.h"

/* The rank that a launcher has put in the environment, plus one. 0 if there is none. */
uint64_t th_own_rank_plus_one(void);
/* The arguments, joined by spaces, or "" if /proc does not tell. A line that does not fit is cut
 * between characters and ends in "...". `size` is at least 8. */
void th_own_command_line(char *text, size_t size);

#endif
