/* The OpenCL backend, as the rest of the library sees it. */
#ifndef TH_BACKEND_OPENCL_H
#define TH_BACKEND_OPENCL_H

#include "base/compiler.h"

#include <tallyheap/backend.h>

/* The device with this index, counted through all platforms, in a context of its own. */
tally_status th_opencl_backend(const void *unused, uint32_t index, tally_backend *backend);
/* The device of the caller's queue, in that queue's context. */
tally_status th_opencl_backend_on(tally_stream queue, tally_backend *backend);

/* NULL unless the table is this backend's. */
tally_stream th_opencl_default_queue(const tally_backend *backend);

#endif
