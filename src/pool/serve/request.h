/* An allocation that the warm path could not serve. */
#ifndef TH_POOL_SERVE_REQUEST_H
#define TH_POOL_SERVE_REQUEST_H

#include "pool/core/state.h"

typedef struct th_request {
    uint64_t requested, size, alignment;
    tally_private_pool private_pool; /* or 0 for the one that its stream has entered, if any */
    uint64_t address;                /* or 0 for any */
    th_arena *arena;
    th_wait_mode wait_mode;
    bool met_pressure;
    bool lacks_addresses;
    bool is_obstructed; /* an old mapping is in the way, and its work is not done */
} th_request;

#endif
