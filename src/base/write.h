/* Writing that cannot end the program. */
#ifndef TH_BASE_WRITE_H
#define TH_BASE_WRITE_H

#include <stddef.h>

/* Returns 0, or an errno value. A limit on file size, or a pipe without a reader, raises no signal.
 */
int th_write_quietly(int descriptor, const void *bytes, size_t size);

#endif
