/* Waiting for the device, for no more than is needed. The lock is dropped meanwhile. */
#ifndef TH_POOL_RECLAIM_WAIT_H
#define TH_POOL_RECLAIM_WAIT_H

#include "pool/memory/idle.h"

/* Which work is waited for. */
typedef enum th_wait_goal {
    TH_FOR_MEMORY, /* pending and idle */
    TH_FOR_PENDING,
    TH_FOR_SPARES, /* spare mappings */
    TH_FOR_ALL
} th_wait_goal;

/* A series of waits with one purpose. */
typedef struct th_wait {
    th_wait_mode mode;
    th_selection selection;
    uint64_t wanted;       /* bytes, or UINT64_MAX for all */
    const th_arena *arena; /* the arena that needs them, or NULL */
    th_wait_goal goal;
    /* The series' own state, zero at first. It waits for no stamp later than `horizon`. */
    uint64_t serial, horizon;
    unsigned horizons;
} th_wait;

/* Waits for the one stream that brings `wanted` bytes soonest, or else the most. `has_waited` is
 * false if nothing is left to wait for. Other threads' frees cannot prolong a series for ever. */
tally_status th_wait_once(th_pool *pool, th_wait *self, bool *has_waited);

#endif
