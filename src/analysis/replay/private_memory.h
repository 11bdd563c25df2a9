/* The memory that private pools hold during a walk, idle or not.
 *
 * No trace says when a graph is destroyed. An address counts as a pool's from when a range or a
 * block of that pool lies there, until it loses its memory or serves another pool. */
#ifndef TH_ANALYSIS_PRIVATE_MEMORY_H
#define TH_ANALYSIS_PRIVATE_MEMORY_H

#include "analysis/model/walk.h"

/* Call it after each event. Returns the pool that the event took memory from, or 0. */
uint16_t th_follow_private_memory(th_ranges *memory, const th_walk *walk);

/* What the pools hold beyond their blocks, leaving out the pool `except`. */
uint64_t th_idle_private_bytes(const th_ranges *memory, const th_walk *walk, uint16_t except);

#endif
