/* Reading and resetting a pool's books. */
#ifndef TH_POOL_API_STATISTICS_H
#define TH_POOL_API_STATISTICS_H

#include "pool/core/state.h"

tally_status th_pool_get_stats(tally_allocator *self, tally_stats *stats);
tally_status th_pool_reset_peaks(tally_allocator *self);
tally_status th_pool_reset_cumulative(tally_allocator *self);

#endif
