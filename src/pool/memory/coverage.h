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
/* The longest part of a free block in which no mapping has lost its extent to another. */
th_span th_longest_unobstructed(const th_block *block);

#endif
