/* Getting address ranges and segments from the driver, and giving them back. */
#ifndef TH_POOL_MEMORY_REGIONS_H
#define TH_POOL_MEMORY_REGIONS_H

#include "pool/core/state.h"

/* Gives TALLY_ERROR_OUT_OF_MEMORY if so many more bytes would pass the pool's limit. */
tally_status th_check_limit(const th_pool *pool, uint64_t size);
/* Each adds one free block to the arena. A reservation has at least `least` bytes. */
tally_status th_region_reserve(th_pool *pool, th_arena *arena, uint64_t least);
tally_status th_segment_allocate(th_pool *pool, th_arena *arena, uint64_t size);
/* These two take a region that is one free block. To be closed, it has no mapping and no work. */
tally_status th_region_close(th_pool *pool, th_region *region);
void th_region_move(th_region *region, th_arena *arena);

#endif
