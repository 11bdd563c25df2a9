/* Replacing the default allocator: overrides, wrappers, and allocators of your own.
 *
 * Everything made here is a tally_allocator, and ends with tally_allocator_destroy. That is refused
 * while the allocator is an override, has a wrapper over it, or has live blocks. */
#ifndef TALLYHEAP_ALLOCATOR_H
#define TALLYHEAP_ALLOCATOR_H

#include <tallyheap/events.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Overrides ----
 *
 * A device's default is its own override, or else its kind's, or else the built-in allocator. NULL
 * removes an override. `previous`, which may be NULL, gets the override that was replaced, or NULL.
 * Live blocks stay with the allocator that made them, and tally_default_free finds it. */

TALLY_API tally_status tally_set_device_override(tally_device device, tally_allocator *allocator,
                                                 tally_allocator **previous);
/* One allocator for all devices of a kind, those opened later too. A counting wrapper over one
 * device's built-in pool counts for all of them, and each still allocates from its own. */
TALLY_API tally_status tally_set_kind_override(int32_t kind, tally_allocator *allocator,
                                               tally_allocator **previous);

/* ---- Wrappers ----
 *
 * A wrapper gets its blocks from `inner`, and passes every other call on to it. */

TALLY_API tally_status tally_counting_create(tally_allocator *inner, tally_allocator **wrapper);
/* Also refuses, as TALLY_OOM_OVER_LIMIT, to take its requested bytes above `limit`. */
TALLY_API tally_status tally_limit_create(tally_allocator *inner, uint64_t limit,
                                          tally_allocator **wrapper);

/* For finding bugs, on the CPU or a device whose backend can fill and read. Each block gets a red
 * zone on both sides. A free waits for the block's streams, checks the zones, and fills the block
 * with 0xFF. If a zone was written, the free says where on standard error and fails with
 * TALLY_ERROR_CORRUPT; the block stays live, and a second free succeeds. */
TALLY_API tally_status tally_guard_create(tally_allocator *inner, tally_allocator **wrapper);

/* Successful calls since the allocator was made. No reset changes these. */
typedef struct tally_counts {
    uint64_t struct_size;
    int64_t num_allocs;
    int64_t num_frees;
    int64_t requested_bytes;
    int64_t peak_requested_bytes;
} tally_counts;

/* One consistent state of any allocator that this header makes. */
TALLY_API tally_status tally_get_counts(tally_allocator *allocator, tally_counts *counts);

/* ---- Allocators of your own ----
 *
 * Callbacks run on any thread, at the same time, with no lock held, and may call the library. They
 * return TALLY_OK, TALLY_ERROR_OUT_OF_MEMORY, the result of tally_backend_error(), or the status of
 * a call to the library that has just failed. A callback that fails must have changed nothing. */

typedef struct tally_allocator_callbacks {
    uint64_t struct_size;
    const char *name; /* for messages; may be NULL */
    void *context;    /* the first argument of every callback */
    /* For a wrapper: the allocator whose blocks it hands out unchanged. Calls that have no callback
     * go there. Otherwise NULL. */
    tally_allocator *inner;

    /* Required. `size` is never 0, and `alignment` is a power of two or 0 for the allocator's own.
     * `free` gets only live blocks, each with the size and stream of its allocation. */
    tally_status (*alloc)(void *context, uint64_t size, uint64_t alignment, tally_stream stream,
                          void **pointer);
    tally_status (*free)(void *context, void *pointer, uint64_t size, tally_stream stream);

    /* Called once, when the allocator is destroyed. */
    void (*close)(void *context);
    tally_status (*declare_use)(void *context, void *pointer, tally_stream stream);

    /* Foreign mode, for an allocator with a cache and books of its own. `stats` arrives with
     * `blocks`, `requested`, num_allocs, num_frees and num_ooms as the library counted them, and
     * TALLY_UNSET elsewhere. Overwrite what the allocator knows. */
    tally_status (*get_stats)(void *context, tally_stats *stats);
    tally_status (*trim)(void *context);
    tally_status (*reset_peaks)(void *context);
    tally_status (*reset_cumulative)(void *context);

    /* Optional, from tally_observer_create, and it outlives the allocator. The library reports the
     * blocks to it, and in foreign mode the committed bytes after each call, which puts them in the
     * device's totals and in recordings. Not for memory that comes from the library's own pools. */
    tally_observer *observer;
} tally_allocator_callbacks;

/* The table and its name are copied. If this call fails, `close` is not called. */
TALLY_API tally_status tally_allocator_create(const tally_allocator_callbacks *callbacks,
                                              tally_allocator **allocator);

#ifdef __cplusplus
}
#endif
#endif
