/* Memory that no block uses. Pinned ranges are never idle. */
#ifndef TH_POOL_MEMORY_IDLE_H
#define TH_POOL_MEMORY_IDLE_H

#include "pool/core/state.h"

typedef enum th_lane_kind {
    TH_PUBLIC_LANES,    /* all outside private pools */
    TH_LEFT_OVER_LANES, /* those of them that serve no stream's requests now */
    TH_INHERITED_LANES, /* those of them from before a fork */
    TH_PRIVATE_LANES
} th_lane_kind;

/* Zero selects all memory outside private pools. */
typedef struct th_selection {
    th_lane_kind lanes;
    tally_private_pool private_pool; /* for TH_PRIVATE_LANES */
    bool omits[TH_CLASS_COUNT];
} th_selection;

bool th_selects_lane(th_selection selection, const th_lane *lane);
/* A list of lanes, linked by in_group, that has all of the selected ones. */
const th_list *th_selected_group(const th_pool *pool, th_selection selection);

/* The oldest memory is the least likely to need a wait. The newest is the last that a repeated step
 * will want back. */
typedef enum th_idle_order { TH_OLDEST_FIRST, TH_NEWEST_FIRST } th_idle_order;

/* Fills pool->memory.idle, which holds good only until the lock is dropped. */
tally_status th_idle_collect(th_pool *pool, th_selection selection, th_idle_order order);
tally_status th_idle_collect_arena(th_pool *pool, const th_arena *arena, th_idle_order order);
/* Whether a block is free, and has idle memory that may go back. */
bool th_has_idle_memory(const th_block *block);

/* Whether a mapping is idle, given that no block lies on it. */
static inline bool th_may_be_idle(const th_mapping *mapping) {
    return !th_is_spare(mapping) && mapping->pins == 0 && mapping->extent->leaving_mappings == 0;
}

/* Keeps the warm path away from memory that is about to go, or to gain a second address. */
static inline void th_idle_mark_unready(const th_idle *idle) {
    th_block *block = idle->block;
    block->free.ready = th_min(block->free.ready, idle->span.address - block->address);
}

/* Gives an idle extent a stamp of its own. Any free nearby renews that of the block around it,
 * which would make a wait for the extent worthless. */
static inline void th_idle_keep_stamp(const th_idle *idle) {
    if (idle->mapping != NULL) {
        th_idle_mark_unready(idle);
        idle->mapping->counts_users = true;
        idle->mapping->used_at = idle->freed_at;
    }
}

#endif
