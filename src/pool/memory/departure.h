/* Memory and mappings on their way back to the driver.
 *
 * They are chosen and marked under one hold of the lock. Each driver call then drops it. What a
 * failure or a new capture leaves over is unmarked, and stays cached. */
#ifndef TH_POOL_MEMORY_DEPARTURE_H
#define TH_POOL_MEMORY_DEPARTURE_H

#include "pool/core/state.h"

/* Zero is empty. */
typedef struct th_departure {
    th_extent *extents;
    th_region *segments;
    th_mapping *mappings, *last_mapping;
    uint64_t bytes;
} th_departure;

/* False during a capture, and while mappings are being opened to a new peer. */
bool th_may_give_back(const th_pool *pool);

/* The caller knows that no work is left on what it adds. */
void th_departure_add_idle(th_pool *pool, th_departure *self, const th_idle *idle);
/* The same for an extent, with all of its mappings. No free block counts it as ready. */
void th_departure_add_extent(th_departure *self, const th_extent *idle);
void th_departure_add_unmapped(th_departure *self, th_extent *extent);
void th_departure_add_spare(th_departure *self, th_mapping *mapping);

typedef enum th_fate { TH_RELEASE_EXTENTS, TH_KEEP_EXTENTS } th_fate;

/* Gives back what has been added. `chosen` is the status of the search that added it: if that
 * failed, nothing leaves, and that status is returned. */
tally_status th_depart(th_pool *pool, th_departure *self, th_fate fate, tally_status chosen);

#endif
