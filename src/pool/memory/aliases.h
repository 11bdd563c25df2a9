/* Extents that have several addresses.
 *
 * One mapping is active, and only it may have users. The others are spare. A spare becomes active,
 * with no driver call, once the active one has no user and the handover allows it. Each counts
 * exactly the blocks on it that are not free. */
#ifndef TH_POOL_MEMORY_ALIASES_H
#define TH_POOL_MEMORY_ALIASES_H

#include "pool/account/emit.h"
#include "pool/order/handover.h"

/* Gives a listed idle extent a further address, under a claimed block. th_handover_allows has said
 * yes. */
tally_status th_alias_add(const th_handover *handover, const th_mapping *idle, th_block *claimed,
                          uint64_t address);

/* Counts a claimed block among the users of its aliased mappings. */
void th_alias_join(th_block *block);
/* Undoes that, and returns how many of the block's leading bytes are ready. */
uint64_t th_alias_leave(const th_block *block, uint64_t freed_at);

/* Whether another mapping may come to want the extent. One in a closed lane never will. */
static inline bool th_has_rival(const th_mapping *mapping) {
    const uint32_t open = mapping->extent->open_mappings;
    return open > 1 || th_is_spare(mapping) || (open == 1 && th_is_closed(mapping));
}

/* One step of th_alias_join. A mapping that counted its users only because it was idle stops now.
 * Otherwise one lasting block would keep all later blocks on it off the warm path. */
static inline void th_alias_count(th_mapping *mapping, th_block *block) {
    if (mapping->counts_users && th_has_rival(mapping)) {
        mapping->users++;
        block->flags |= TH_BLOCK_ON_ALIAS;
    } else {
        mapping->counts_users = false;
        mapping->users = 0;
    }
}

/* Orders the new owner after the work at an extent's active mapping. The next mapping must get
 * `stamp`, which stands for that work even if no block comes to use it. */
tally_status th_alias_take_over(const th_handover *handover, const th_mapping *old,
                                uint64_t *stamp);

TH_INLINE void th_alias_activate(th_pool *pool, th_mapping *mapping, uint64_t stamp) {
    mapping->used_at = th_max(mapping->used_at, stamp);
    TH_EMIT(mapping, pool, TALLY_EVENT_SPARE, mapping->extent->active_mapping);
    mapping->extent->active_mapping = mapping;
    TH_EMIT(mapping, pool, TALLY_EVENT_RESUME, mapping);
}

#endif
