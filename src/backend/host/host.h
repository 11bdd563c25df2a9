/* The process's own memory. */
#ifndef TH_BACKEND_HOST_H
#define TH_BACKEND_HOST_H

#include "base/compiler.h"

#include <tallyheap/backend.h>

void th_host_backend(tally_backend *backend);

/* memset to zero and memcpy, for memory that this backend made. Neither makes a page resident only
 * to hold zeros. */
void th_host_zero(void *start, uint64_t size);
void th_host_copy(void *target, const void *source, uint64_t size);

#endif
