/* Extents that have several addresses.
 *
 * One mapping is active, and only it may have users. The others are spare. A spare becomes active,
 * with no driver call, once the active one has no user and the handover allows it. Each counts
 * exactly the blocks on it that are not free. */
#ifndef TH_POOL_MEMORY_ALIASES_H
#define TH_POOL_MEMORY_ALIASES_H

#include "pool/order/handover.h"

/* Finds the first range of a free block that can be claimed: no extent under it is in use through
 * another address, none lies under it twice, and none is leaving. Its size is 0 if there is none.
 */
tally_status th_find_window(const th_handover *handover, const th_block *block, uint64_t size,
                            uint64_t alignment, th_span *window);
/* Whether one given range of a free block is such a window. */
tally_status th_check_window(const th_handover *handover, const th_block *block, th_span range,
                             bool *is_open);
/* Makes the mappings under a window active. */
tally_status th_activate_window(const th_handover *handover, const th_region *region,
                                th_span window);

/* A short cut for the first window in the order of best fit. It gives NULL unless that has memory
 * which needs no handover, and then the block, claimed and counted. A spare record exists. */
th_block *th_claim_mapped_window(th_pool *pool, th_arena *arena, uint64_t size);

/* Gives an idle extent a further address, under a claimed block. The handover has allowed it. */
tally_status th_alias_add(const th_handover *handover, const th_idle *idle, th_block *claimed,
                          uint64_t address);

/* Counts a claimed block among the users of its aliased mappings. */
void th_alias_join(th_block *block);
/* Undoes that, and returns how many of the block's leading bytes are ready. */
uint64_t th_alias_leave(const th_block *block, uint64_t freed_at);

static inline bool th_is_spare(const th_mapping *mapping) {
    return mapping->extent->active_mapping != mapping;
}

/* Whether another mapping may come to want the extent. One in a closed lane never will. */
static inline bool th_has_rival(const th_mapping *mapping) {
    return th_is_spare(mapping) ||
           mapping->extent->open_mappings > (th_is_closed(mapping) ? 0U : 1U);
}

#endif
