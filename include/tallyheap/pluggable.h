/* Entry points for PyTorch's CUDAPluggableAllocator and torch_npu's NPUPluggableAllocator.
 *
 * They serve each device from its default allocator. The frameworks fix their signatures, which
 * have no status, so a failure writes its reason to standard error. A failed allocation gives NULL.
 * A free that the driver fails is tried again by later calls. */
#ifndef TALLYHEAP_PLUGGABLE_H
#define TALLYHEAP_PLUGGABLE_H

#include <stddef.h>
#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

TALLY_API void *tally_torch_cuda_alloc(size_t size, int device, tally_stream stream);
TALLY_API void tally_torch_cuda_free(void *pointer, size_t size, int device, tally_stream stream);
/* For set_record_stream_fn, set_reset_fn and set_memory_fraction_fn. Without the first, PyTorch
 * drops every record_stream in silence. */
TALLY_API void tally_torch_cuda_record_stream(void *pointer, tally_stream stream);
TALLY_API void tally_torch_cuda_empty_cache(void);
TALLY_API void tally_torch_cuda_set_memory_fraction(double fraction, int device);

/* Unless TASK_QUEUE_ENABLE is 0, operators wait in a host queue where no event can see them. Freed
 * memory is then reused only by its own stream, and is neither moved nor given back, until a drain.
 */
TALLY_API void *tally_torch_npu_alloc(size_t size, int device, tally_stream stream);
TALLY_API void tally_torch_npu_free(void *pointer, size_t size, int device, tally_stream stream);
/* For set_reset_fn and set_memory_fraction_fn. */
TALLY_API void tally_torch_npu_empty_cache(uint8_t check_error);
TALLY_API void tally_torch_npu_set_memory_fraction(double fraction, int device);

/* Gives nonzero once the driver has every operator that was queued for the device before the call.
 * It runs with no lock held, on a thread that trims or is about to run out of memory. */
typedef int32_t (*tally_torch_npu_drain)(int device);
/* NULL, the default, means that the queue is never drained. */
TALLY_API void tally_torch_npu_set_drain(tally_torch_npu_drain drain);

#ifdef __cplusplus
}
#endif
#endif
