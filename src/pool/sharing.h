/* Extents that have several addresses.
 *
 * One mapping holds the extent, and only it may have users. The extent passes to another mapping
 * once the holder has none, and the new holder's stream runs after the old one's. */
#ifndef TH_POOL_SHARING_H
#define TH_POOL_SHARING_H

#include "pool/request.h"

/* Orders the request's stream after the last use of an idle mapping. It makes the device wait only
 * if `may_wait`. */
tally_status th_sharing_order(th_pool *pool, const th_request *request, const th_mapping *last,
                              uint64_t used_at, bool may_wait, bool *is_ordered);
/* Makes `mapping` the holder, once its stream is ordered after the old holder's. */
tally_status th_sharing_pass(th_pool *pool, th_mapping *mapping);
/* Passes the extents of the mappings under a claimed block to those mappings. One whose extent is
 * in use elsewhere is unmapped, which leaves a gap. */
tally_status th_sharing_take(th_pool *pool, th_request *request, const th_block *block);
/* Counts a claimed block among the users of its watched mappings. */
void th_sharing_join(th_block *block);
/* Undoes that, and returns how many of the block's leading bytes are ready. */
uint64_t th_sharing_leave(const th_block *block, uint64_t freed_at);
/* Unmaps the region's mappings that do not hold their extent. */
tally_status th_sharing_drop_spare_addresses(th_pool *pool, th_region *region,
                                             th_patience patience);

/* Counts how often an address has had to give up its extent. */
tally_status th_count_conflict(const th_pool *pool, const th_mapping *mapping);
unsigned th_conflicts_at(const th_pool *pool, const th_region *region, uint64_t address);

#endif
