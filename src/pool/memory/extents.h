/* Physical extents and the addresses at which they are mapped. */
#ifndef TH_POOL_MEMORY_EXTENTS_H
#define TH_POOL_MEMORY_EXTENTS_H

#include "pool/core/state.h"

/* An extent without a mapping is unmapped: it counts as cached, and the pool keeps it on a list. */
tally_status th_extent_create(th_pool *pool, th_size_class size_class, uint64_t size,
                              th_extent **created);
tally_status th_extent_release(th_pool *pool, th_extent *unmapped);
/* A further mapping of an extent starts out watched, and is not the active mapping. */
tally_status th_mapping_add(th_pool *pool, th_region *region, uint64_t address, th_extent *extent);
/* The caller has waited for work at the address, and sees to the `ready` of the block there. */
tally_status th_mapping_remove(th_pool *pool, th_mapping *mapping);
/* Opens the mappings that overlap `range` to the device: the new ones, or all of them again. */
tally_status th_mappings_open(th_pool *pool, th_region *region, th_span range, bool again);

#endif
