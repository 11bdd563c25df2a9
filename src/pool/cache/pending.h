/* Blocks that other streams use, from the declaration until those streams are done. */
#ifndef TH_POOL_CACHE_PENDING_H
#define TH_POOL_CACHE_PENDING_H

#include "pool/core/state.h"

/* Makes sure that the next two calls of th_use_add succeed. */
tally_status th_use_reserve(th_pool *pool);
void th_use_add(th_pool *pool, th_block *block, th_stream *stream);
/* Parks a block that was just freed, with one wait for each of its uses. */
void th_pending_begin(th_pool *pool, th_block *block, uint64_t freed_at);
/* With its last wait, a pending block becomes cached. */
void th_pending_end_wait(th_pool *pool, th_block *block, uint64_t freed_at);
/* Moves the pending blocks whose streams are done into the cache. */
tally_status th_pending_collect(th_pool *pool);

#endif
