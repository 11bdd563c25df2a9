/* The table that says which trackers a live block went through. */
#ifndef TH_WRAP_OWNERS_H
#define TH_WRAP_OWNERS_H

#include "base/lookup.h"
#include "pool/pool.h"
#include "wrap/tracker.h"

typedef struct th_ownership {
    th_entry entry;
    th_tracker *owner;
    uint64_t size;
    tally_stream stream;
    uint64_t serial;
    /* Being freed. Its address may be in use again already, so searches pass over it. */
    bool is_leaving;
} th_ownership;

/* The number of trackers that exist. While it is 0, the front door need not look here. */
extern _Atomic uint64_t th_tracker_count;

/* Comes before the first tracker is made. */
void th_owners_prepare(void);
void th_owners_lock(void);
void th_owners_unlock(void);

/* These four expect the lock to be held. */
tally_status th_owners_add(th_tracker *owner, const void *pointer, uint64_t size,
                           tally_stream stream);
void th_owners_remove(th_ownership *record);
/* An `owner` of NULL finds the outermost. */
th_ownership *th_owners_find(const th_tracker *owner, const void *pointer);
/* Adds the owner's records to `blocks` and `bytes`. */
void th_owners_recount(const th_tracker *owner, uint64_t *blocks, uint64_t *bytes);

/* The outermost tracker that made a block, and the size asked of it. NULL if there is none. */
tally_allocator *th_outermost_tracker(const void *pointer, uint64_t *size);

/* The pools that have a live block at one pointer. */
typedef struct th_holders {
    const void *pointer;
    th_pool *first;
    const char *device, *other_device; /* the second is NULL unless another pool has one too */
} th_holders;

void th_holders_add(th_holders *holders, th_pool *pool);
/* Adds the pools beneath the trackers that know the pointer, and gives the outermost, or NULL. */
tally_allocator *th_holders_add_tracked(th_holders *holders);

#endif
