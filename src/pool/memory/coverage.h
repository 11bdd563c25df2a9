/* Which parts of a range have memory behind them. */
#ifndef TH_POOL_MEMORY_COVERAGE_H
#define TH_POOL_MEMORY_COVERAGE_H

#include "pool/core/state.h"

/* How many leading bytes of a range the warm path may hand out. */
uint64_t th_ready_bytes(const th_region *region, th_span range);
/* Whether all of a range can be used as it is: open mappings that hold their extents. */
bool th_is_backed(const th_region *region, th_span range);
/* The longest such part of a free block. */
th_span th_longest_backed(const th_block *block);

/* Pages under a block that have no mapping. */
typedef struct th_gap {
    uint64_t address, size;
    uint64_t room; /* up to the next mapping or the region's end, which may be past the block */
} th_gap;

/* The block's first gap from `address` on. Its size is 0 if there is none. */
th_gap th_next_gap(const th_pool *pool, const th_block *block, uint64_t address);
/* Its first gap with room for an extent of this size. */
th_gap th_first_gap_for(const th_pool *pool, const th_block *block, uint64_t extent_size);
/* All of a range's gaps as one: their sizes summed, and the most room that any has. */
th_gap th_sum_gaps(const th_pool *pool, const th_region *region, th_span range);
/* The stamp of a free range's last use. A mapping that took over its extent may have a later one
 * than `freed_at`, which is that of the block around it. */
uint64_t th_last_use(const th_region *region, th_span range, uint64_t freed_at);

#endif
