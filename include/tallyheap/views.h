/* The books in the terms of XLA, PJRT, PyTorch and Torch-FL.
 *
 * Each call gives one consistent state. Given a wrapper, it reads the caching allocator beneath.
 * Any other allocator needs only statistics; what they do not tell is TALLY_UNSET. The two resets
 * of tallyheap.h are PyTorch's two, and apply to every view. */
#ifndef TALLYHEAP_VIEWS_H
#define TALLYHEAP_VIEWS_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The fields of tsl::AllocatorStats, in its order. This struct never grows. */
typedef struct tally_xla_stats {
    int64_t num_allocs;
    int64_t bytes_in_use; /* allocated */
    int64_t peak_bytes_in_use;
    int64_t largest_alloc_size;
    int64_t bytes_limit;    /* the lowest of all limits and the device's size, or TALLY_UNSET */
    int64_t bytes_reserved; /* 0: XLA means memory that is set aside outside the pool */
    int64_t peak_bytes_reserved;
    int64_t bytes_reservable_limit; /* TALLY_UNSET */
    int64_t largest_free_block_bytes;
    int64_t pool_bytes; /* committed */
    int64_t peak_pool_bytes;
} tally_xla_stats;

TALLY_API tally_status tally_get_xla_stats(tally_allocator *allocator, tally_xla_stats *stats);
/* XLA's ClearStats: zeroes num_allocs and largest_alloc_size, and sets peak_bytes_in_use to
 * bytes_in_use. The books and the other views stay as they are. An allocator with no caching
 * allocator beneath it gets its own two resets instead. */
TALLY_API tally_status tally_clear_xla_stats(tally_allocator *allocator);
/* `args` is a PJRT_Device_MemoryStats_Args. Only results that fit in its struct_size are written.
 */
TALLY_API tally_status tally_get_pjrt_stats(tally_allocator *allocator, void *args);

/* PyTorch's memory_stats(). The key "active_bytes.small_pool.freed" is active_bytes.small.removed,
 * and its "allocated" is `added`. */
typedef struct tally_torch_stats {
    uint64_t struct_size;
    tally_quantity allocation, allocated_bytes; /* live blocks */
    tally_quantity active, active_bytes;        /* live and pending blocks */
    tally_quantity requested_bytes;             /* also of live and pending blocks */
    tally_quantity segment;                     /* whole segments, and not virtual memory */
    tally_quantity reserved_bytes;              /* committed */
    tally_quantity inactive_split, inactive_split_bytes; /* free blocks in partly used segments */
    tally_gauge oversize_allocations, oversize_segments; /* 0: every block may be split */
    int64_t max_split_size;                              /* -1, as in PyTorch when it has none */
    int64_t num_alloc_retries;
    int64_t num_ooms;
    int64_t num_sync_all_streams;
    int64_t num_device_alloc;
    int64_t num_device_free;
} tally_torch_stats;

TALLY_API tally_status tally_get_torch_stats(tally_allocator *allocator, tally_torch_stats *stats);

/* Torch-FL's memory_stats(). */
typedef struct tally_torch_fl_stats {
    uint64_t struct_size;
    int64_t allocated_bytes, peak_allocated_bytes;
    int64_t reserved_bytes, peak_reserved_bytes;
    int64_t num_alloc_calls, num_free_calls;
    int64_t num_device_malloc, num_device_free;
    int64_t num_alloc_retries;
} tally_torch_fl_stats;

TALLY_API tally_status tally_get_torch_fl_stats(tally_allocator *allocator,
                                                tally_torch_fl_stats *stats);

#ifdef __cplusplus
}
#endif
#endif
