/* The process's own memory. */
#ifndef TH_BACKEND_HOST_H
#define TH_BACKEND_HOST_H

#include "base/compiler.h"

#include <tallyheap/backend.h>

#define TH_HUGE_PAGE (2 * TH_MIB)

void th_host_backend(tally_backend *backend);

#endif
