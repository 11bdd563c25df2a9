/* OpenCL devices with shared virtual memory.
 *
 * A block is a coarse-grained SVM pointer, a stream is an in-order cl_command_queue of the device's
 * context, and an event is a cl_event. */
#ifndef TALLYHEAP_OPENCL_H
#define TALLYHEAP_OPENCL_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Adds a device of kind TALLY_KIND_CUSTOM in the context of the caller's queue, which becomes its
 * default stream. The queue is retained until the device closes. */
TALLY_API tally_status tally_opencl_open(tally_stream queue, tally_device *device);

/* The queue behind an OpenCL device's default stream. "opencl:N" has a context of its own, which
 * clGetCommandQueueInfo gives. The queue is not retained for the caller. */
TALLY_API tally_status tally_opencl_get_queue(tally_device device, tally_stream *queue);

#ifdef __cplusplus
}
#endif
#endif
