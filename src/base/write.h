/* Writing that cannot end the program. */
#ifndef TH_BASE_WRITE_H
#define TH_BASE_WRITE_H

#include <stddef.h>

/* Returns 0 or an errno value. It raises neither SIGXFSZ nor SIGPIPE. */
int th_write_quietly(int descriptor, const void *bytes, size_t size);

#endif
