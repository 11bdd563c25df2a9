/* The counters that tags and the views for XLA and PyTorch need beyond the books. */
#ifndef TH_POOL_ACCOUNT_VIEW_COUNTERS_H
#define TH_POOL_ACCOUNT_VIEW_COUNTERS_H

#include "pool/core/state.h"

/* Sets TH_SLOW_VIEW_COUNTERS and TH_SLOW_INACTIVE_SPLIT only while something needs them. */
void th_view_counters_refresh(th_pool *pool);
/* The warm path calls the next three only for a block with flags, or if the pool has a slow path
 * reason. */
/* After the books have counted the block. */
void th_count_handed_out(th_pool *pool, th_block *block);
/* Before the books count the free. */
void th_count_freed(th_pool *pool, const th_block *block, bool becomes_pending);
/* Before the block merges with its neighbours. Its state is still live, or pending. */
void th_count_reusable(th_pool *pool, const th_block *block);
void th_count_segment(th_pool *pool, th_size_class size_class, bool is_added);
/* When the pool is destroyed. */
void th_view_counters_close(th_pool *pool);
/* Recounts these counters from the heap. */
tally_status th_view_counters_verify(th_pool *pool);
/* Each resets these counters and the books. */
void th_reset_peaks(th_pool *pool);
void th_reset_cumulative(th_pool *pool);

#endif
