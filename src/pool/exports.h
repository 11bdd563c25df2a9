/* Blocks that other processes may hold.
 *
 * The thread that serves importers never takes a pool's lock: it only counts them. A freed block
 * that has importers is pending, and the pool finds that they are gone as it does for streams. */
#ifndef TH_POOL_EXPORTS_H
#define TH_POOL_EXPORTS_H

#include "pool/export_protocol.h"
#include "pool/state.h"

typedef struct th_export th_export;

/* ---- For the pool ---- */

/* An exported block is being freed. True if it must stay pending for its importers. */
bool th_export_outlives(th_pool *pool, const th_block *block, uint64_t freed_at);
/* Ends the wait of the freed blocks that have no importers left. */
void th_exports_collect(th_pool *pool);

/* ---- For the server, with no lock held ---- */

tally_status th_export_hold(const th_export_name *name, th_export **held);
void th_export_drop(th_export *held);
/* These two fill in the answers to TH_ASK_OPEN and TH_ASK_EXTENT. */
tally_status th_export_describe(const th_export *held, th_export_answer *answer);
tally_status th_export_extent(const th_export *held, uint64_t index, th_export_answer *answer,
                              int *descriptor);

/* Starts the server unless it runs, and gives the name of its channel. No lock is held. */
tally_status th_export_server_start(uint64_t *channel);
tally_status th_fill_with_secret(void *bytes, size_t size);

#endif
