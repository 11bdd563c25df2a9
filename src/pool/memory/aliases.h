/* Extents that have several addresses.
 *
 * One mapping holds the extent, and only it may have users. The extent passes to another mapping
 * once the active mapping has none, and the new holder's stream runs after the old one's. */
#ifndef TH_POOL_MEMORY_ALIASES_H
#define TH_POOL_MEMORY_ALIASES_H

#include "pool/core/state.h"

tally_status th_alias_try_to_unmap(th_pool *pool, th_mapping *mapping, th_wait_mode wait_mode,
                                   bool *is_gone);
unsigned th_conflicts_at(const th_pool *pool, const th_region *region, uint64_t address);
/* Counts how often an address has had to give up its extent. */
tally_status th_count_conflict(const th_pool *pool, const th_mapping *mapping);
/* Makes `mapping` the active mapping, once its stream is ordered after the old mapping's. */
tally_status th_alias_pass(th_pool *pool, th_mapping *mapping);
/* Counts a claimed block among the users of its aliased mappings. */
void th_alias_join(th_block *block);
/* Undoes that, and returns how many of the block's leading bytes are ready. */
uint64_t th_alias_leave(const th_block *block, uint64_t freed_at);
/* Unmaps the region's mappings that do not hold their extent. */
tally_status th_alias_drop_spare_addresses(th_pool *pool, th_region *region,
                                           th_wait_mode wait_mode);

#endif
