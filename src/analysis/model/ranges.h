/* The address ranges that have memory behind them, in order and disjoint. A zeroed list is
 * empty. */
#ifndef TH_ANALYSIS_RANGES_H
#define TH_ANALYSIS_RANGES_H

#include "analysis/support/key_map.h"
#include "analysis/support/memory.h"

typedef struct th_range {
    uint64_t address, size, stream;
    bool is_mapped;        /* part of a reservation, where a block may run on into the next range */
    uint16_t private_pool; /* as in th_trace_block */
} th_range;

typedef TH_ARRAY(th_range) th_ranges;

/* Replaces whatever it overlaps, and joins mapped neighbours. */
void th_ranges_add(th_ranges *ranges, th_range range);
/* The range around the address, or NULL. */
const th_range *th_ranges_find(const th_ranges *ranges, uint64_t address);
void th_ranges_remove(th_ranges *ranges, uint64_t address, uint64_t size);

/* Numbers a file's private pools as they are met. The name 0 is no pool, and stays 0. */
uint16_t th_number_private_pool(th_key_map *numbers, uint64_t name);

#endif
