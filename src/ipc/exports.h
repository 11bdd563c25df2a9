/* The process's table of blocks that other processes may hold.
 *
 * The thread that serves importers never takes a pool's lock: it only counts them here. */
#ifndef TH_IPC_EXPORTS_H
#define TH_IPC_EXPORTS_H

#include "base/list.h"
#include "base/lookup.h"
#include "base/spans.h"
#include "ipc/protocol.h"

typedef struct th_shared_extent {
    uint64_t handle, size;
} th_shared_extent;

/* What lies under a block cannot change while it is live or pending, so this is a copy. */
typedef struct th_export {
    th_entry entry; /* under the address of the block's record */
    uint64_t secret[2];
    uint64_t importers; /* under the table's lock */
    th_link link;       /* in the pool's list, once the block is freed */
    uint64_t freed_at;
    const th_driver *driver;
    th_span memory; /* the segment, or the mappings that the block touches */
    uint64_t offset;
    size_t extent_count;
    th_shared_extent extents[];
} th_export;

/* ---- For a pool ---- */

/* Comes before the first export, with no lock held. */
void th_exports_prepare(void);
/* Gives the record its secret, and lets importers find it. */
tally_status th_export_add(th_export *self);
th_export *th_export_find(uint64_t key);
/* True if it has no importer. None can find it after that. */
bool th_export_withdraw_if_unheld(th_export *self);

/* ---- For the server, with no lock held ---- */

tally_status th_export_hold(const th_export_name *name, th_export **held);
void th_export_drop(th_export *held);
/* These two fill in the answers to TH_ASK_OPEN and TH_ASK_EXTENT. */
tally_status th_export_describe(const th_export *held, th_export_answer *answer);
tally_status th_export_extent(const th_export *held, uint64_t index, th_export_answer *answer,
                              int *descriptor);
tally_status th_fill_with_secret(void *bytes, size_t size);

#endif
