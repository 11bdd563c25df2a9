/* Entry points for PyTorch's CUDAPluggableAllocator and torch_npu's NPUPluggableAllocator.
 *
 * They serve each device from its default allocator. The frameworks fix their signatures, which
 * have no status, so a failure writes its reason to standard error. A failed allocation gives NULL.
 * A free that the driver fails is tried again by later calls. */
#ifndef TALLYHEAP_PLUGGABLE_H
#define TALLYHEAP_PLUGGABLE_H

#include <stddef.h>
#include <tallyheap/views.h>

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

/* The DeviceStats of a torch_npu whose NPUCachingAllocator.h defines that struct itself, as 2.10
 * does. It never grows. */
typedef struct tally_torch_npu_stats {
    tally_quantity allocation, segment, active, inactive_split;
    tally_quantity allocated_bytes, reserved_bytes, active_bytes, inactive_split_bytes;
    tally_quantity requested_bytes;
    int64_t num_alloc_retries, num_ooms;
    tally_gauge oversize_allocations, oversize_segments;
    int64_t max_split_size;
} tally_torch_npu_stats;

/* For set_get_device_stats_fn, without which torch_npu's statistics abort the process, and for
 * set_reset_peak_status_fn. */
TALLY_API tally_torch_npu_stats tally_torch_npu_get_stats(int8_t device);
TALLY_API void tally_torch_npu_reset_peaks(int8_t device);

/* Gives nonzero once the driver has every operator that was queued for the device before the call.
 * It runs with no lock held, on a thread that trims or is about to run out of memory, but never on
 * one of the queue's own, which would wait for itself. */
typedef int32_t (*tally_torch_npu_drain)(int device);
/* NULL, the default, means that the queue is never drained. */
TALLY_API void tally_torch_npu_set_drain(tally_torch_npu_drain drain);

/* The device's default allocator, which from now on expects a task queue and undeclared uses. */
TALLY_API tally_status tally_torch_npu_allocator(int device, tally_allocator **allocator);
/* A drain that nobody waits for. Take a mark, then queue a task that reports it. Once the driver
 * has all that was queued before that task, events can vouch for the frees before the mark. */
TALLY_API tally_status tally_torch_npu_take_mark(int device, uint64_t *mark);
TALLY_API tally_status tally_torch_npu_report_mark(int device, uint64_t mark);

#ifdef __cplusplus
}
#endif
#endif
