/* Walking a heap, for snapshots. */
#ifndef TALLYHEAP_HEAP_H
#define TALLYHEAP_HEAP_H

#include <tallyheap/streams.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { TALLY_PIECE_LIVE = 1, TALLY_PIECE_PENDING = 2, TALLY_PIECE_CACHED = 3 };

enum {
    /* The first piece of a run: a whole segment, or adjacent addresses that all have memory. */
    TALLY_PIECE_STARTS_RUN = 1 << 0,
    /* The run is a whole segment, not virtual memory. */
    TALLY_PIECE_IN_SEGMENT = 1 << 1,
    /* The run is set aside for small blocks. */
    TALLY_PIECE_AMONG_SMALL = 1 << 2
};

/* A block, or cached memory between blocks. */
typedef struct tally_piece {
    uint64_t struct_size;
    uint32_t state;
    uint32_t flags;
    uint64_t address;
    uint64_t size;
    uint64_t requested;              /* 0 if cached */
    tally_stream stream;             /* whose cache the run belongs to */
    tally_private_pool private_pool; /* or 0 */
} tally_piece;

/* Runs with the pool locked, so it must not call the library. */
typedef void (*tally_piece_visitor)(void *context, const tally_piece *piece);

/* Shows one consistent state of a private pool, or with 0 of the whole heap. A run's pieces come in
 * address order and leave no gap. Memory with two addresses is shown once. */
TALLY_API tally_status tally_heap_walk(tally_allocator *allocator, tally_private_pool private_pool,
                                       tally_piece_visitor callback, void *context);

#ifdef __cplusplus
}
#endif
#endif
