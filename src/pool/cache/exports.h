/* Blocks that other processes may hold. A freed block that has importers is pending, and the pool
 * finds that they are gone as it does for streams. */
#ifndef TH_POOL_CACHE_EXPORTS_H
#define TH_POOL_CACHE_EXPORTS_H

#include "ipc/exports.h"
#include "pool/core/state.h"

tally_status th_block_export(const th_pool *pool, th_block *block, th_export_name *name);
/* An exported block is being freed. True if it must stay pending for its importers. */
bool th_export_outlives(th_pool *pool, const th_block *block, uint64_t freed_at);
/* Ends the wait of the freed blocks that have no importers left. */
void th_exports_collect(th_pool *pool);

#endif
