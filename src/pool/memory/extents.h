/* Physical extents and the addresses at which they are mapped. */
#ifndef TH_POOL_MEMORY_EXTENTS_H
#define TH_POOL_MEMORY_EXTENTS_H

#include "pool/core/state.h"

/* An extent without a mapping counts as cached, and the pool keeps it on a list. */
tally_status th_extent_create(th_pool *pool, th_size_class size_class, uint64_t size,
                              th_extent **created);
/* A further mapping of an extent counts its users from the start, and is not yet the active one. */
tally_status th_mapping_add(th_pool *pool, th_region *region, uint64_t address, th_extent *extent);

/* The rest drop the lock. */

/* Opens the new mappings under a block to the device. */
tally_status th_mappings_open(th_pool *pool, const th_block *claimed);
/* Opens all mappings again. */
tally_status th_mappings_reopen(th_pool *pool);

/* These two serve departure.c. The mapping has been marked as leaving, and an extent's active
 * mapping goes last. */
tally_status th_mapping_remove(th_pool *pool, th_mapping *mapping);
tally_status th_extent_release(th_pool *pool, th_extent *unmapped);

#endif
