/* Getting address ranges and segments from the driver, and giving them back. */
#ifndef TH_POOL_MEMORY_REGIONS_H
#define TH_POOL_MEMORY_REGIONS_H

#include "pool/core/state.h"

/* Counts a driver call that handles memory, as opposed to events. */
static inline void th_count_memory_call(th_pool *pool) {
    TH_ASSERT_LOCKED(pool);
    pool->memory.memory_calls++;
}

/* How many more bytes the pool's limit allows. */
uint64_t th_room_under_limit(const th_pool *pool);

/* Each adds one free block to the arena. The second drops the lock. */
tally_status th_region_reserve(th_pool *pool, th_arena *arena, uint64_t size);
tally_status th_segment_allocate(th_pool *pool, th_arena *arena, uint64_t size);

/* Gives back a reservation that is one free block, and has no mapping left. */
tally_status th_region_unreserve(th_pool *pool, th_region *region);
/* Moves a region to another arena of its size class. None of its blocks is claimed. */
void th_region_move(th_region *region, th_arena *arena);
/* Keeps other threads away from a segment that is about to be freed, or lets them back. */
void th_segment_set_leaving(th_pool *pool, th_region *region, bool is_leaving);
/* Frees a leaving segment, with the lock dropped. No capture is under way. */
tally_status th_segment_free(th_pool *pool, th_region *region);

/* In a forked child: forgets the driver calls that other threads had under way. */
void th_memory_after_fork(th_pool *pool);

#endif
