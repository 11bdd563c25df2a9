/* Stream order beyond tally_alloc and tally_declare_use: events, graphs, pins and workspaces.
 *
 * These calls take a caching allocator, or any wrapper over one. */
#ifndef TALLYHEAP_STREAMS_H
#define TALLYHEAP_STREAMS_H

#include <tallyheap/tallyheap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Frees a block whose last use is marked by `event`, the driver's own handle. The block's stream
 * is told to wait for the event, so the block is reusable at once and the host does not stop. The
 * caller may destroy the event or record it again as soon as this returns. */
TALLY_API tally_status tally_free_after(tally_allocator *allocator, void *pointer, void *event);

/* Call this after a stream's last work is queued and before the stream is destroyed. Its handle may
 * then be recycled. Its blocks stay valid, and its cache passes to other streams. A program that
 * cannot promise this call sets the option record_at_free. */
TALLY_API tally_status tally_retire_stream(tally_allocator *allocator, tally_stream stream);

/* For a backend with `drain`: tells the allocator of a drain that it did not ask for, so that freed
 * memory moves on before any is short. Take a mark, give the driver all work that any stream had by
 * then, and report the mark to the same allocator, from any thread. Neither call waits. */
TALLY_API tally_status tally_take_mark(tally_allocator *allocator, uint64_t *mark);
TALLY_API tally_status tally_report_mark(tally_allocator *allocator, uint64_t mark);

/* ---- Private pools ----
 *
 * While a private pool has references, its memory keeps its addresses and serves nothing else. */

typedef uint64_t tally_private_pool; /* never 0 */

/* The pool starts with one reference. Take one more for each graph that shares it. */
TALLY_API tally_status tally_private_pool_create(tally_allocator *allocator,
                                                 tally_private_pool *pool);
TALLY_API tally_status tally_private_pool_retain(tally_allocator *allocator,
                                                 tally_private_pool pool);
/* The graph's launches must have finished, or be queued on the stream that captured it. With the
 * option record_at_free, they must have finished. */
TALLY_API tally_status tally_private_pool_release(tally_allocator *allocator,
                                                  tally_private_pool pool);

enum {
    /* The stream is about to capture a graph. Until it leaves, no pool in the process gives device
     * memory back, waits, or queries an event; a trim then does nothing. */
    TALLY_ENTER_TO_CAPTURE = 1 << 0
};

/* Between these two calls, the stream's requests go to the private pool. */
TALLY_API tally_status tally_private_pool_enter(tally_allocator *allocator, tally_private_pool pool,
                                                tally_stream stream, uint64_t flags);
TALLY_API tally_status tally_private_pool_leave(tally_allocator *allocator, tally_stream stream);

/* For a caller that routes each request itself. The stream need not have entered the pool. */
TALLY_API tally_status tally_private_pool_alloc(tally_allocator *allocator, tally_private_pool pool,
                                                uint64_t size, uint64_t alignment,
                                                tally_stream stream, void **pointer);
/* Brings back a block that the pool once gave to this stream, for restoring a checkpoint. It waits
 * for pending blocks in the way, and gives TALLY_ERROR_IN_USE for a live one. */
TALLY_API tally_status tally_private_pool_alloc_at(tally_allocator *allocator,
                                                   tally_private_pool pool, uint64_t size,
                                                   tally_stream stream, void *address);
/* These two are for a pool whose free memory no graph needs. While a pool lends, its cache is the
 * last resort of requests outside private pools. A trim gives back what no live block shares. */
TALLY_API tally_status tally_private_pool_set_lending(tally_allocator *allocator,
                                                      tally_private_pool pool, int32_t lends);
TALLY_API tally_status tally_private_pool_trim(tally_allocator *allocator, tally_private_pool pool);

/* TALLY_ENTER_TO_CAPTURE without a stream, for a caller that routes each request. Pairs may nest.
 */
TALLY_API tally_status tally_capture_begin(tally_allocator *allocator);
TALLY_API tally_status tally_capture_end(tally_allocator *allocator);

/* ---- Pins ---- */

/* Keeps the memory under part of a live block where it is, even after the block is freed, until an
 * unpin of the same range. For buffers that are registered with a communication library. */
TALLY_API tally_status tally_pin(tally_allocator *allocator, void *pointer, uint64_t size);
TALLY_API tally_status tally_unpin(tally_allocator *allocator, void *pointer, uint64_t size);

/* ---- Workspaces ---- */

/* Gives the stream's scratch block, grown to at least `size` bytes. Its contents are undefined.
 * Queue the work that uses it, then release it; there is no need to wait. The block counts as
 * allocated until a trim, or a lack of memory, finds it released. It is the pool's own, so
 * the pool's `limit` covers it and a wrapper's limit and counts do not. */
TALLY_API tally_status tally_workspace_acquire(tally_allocator *allocator, tally_stream stream,
                                               uint64_t size, void **pointer);
TALLY_API tally_status tally_workspace_release(tally_allocator *allocator, tally_stream stream);

/* ---- Where a block lies ---- */

typedef struct tally_location {
    uint64_t struct_size;
    uint64_t region; /* what the backend's `allocate` or `reserve` gave: a handle or an address */
    uint64_t offset;
    tally_private_pool private_pool; /* or 0 */
    uint64_t block_size;
} tally_location;

/* On a device whose regions are handles, a block's pointer is only its name, and this is how work
 * reaches it. */
TALLY_API tally_status tally_locate(tally_allocator *allocator, const void *pointer,
                                    tally_location *location);

/* Lets work on `peer` touch all memory of `device`, present and future. */
TALLY_API tally_status tally_enable_peer_access(tally_device device, tally_device peer);

#ifdef __cplusplus
}
#endif
#endif
