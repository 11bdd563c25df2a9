/* All that a decision may look at. The policy touches no record and calls no driver. */
#ifndef TH_POOL_POLICY_FIGURES_H
#define TH_POOL_POLICY_FIGURES_H

#include "base/compiler.h"

/* A bound that does not exist is UINT64_MAX. Sizes are in bytes. */
typedef struct th_figures {
    uint64_t page;
    uint64_t device_total, limit;
    uint64_t max_segments, max_segment_size; /* extents count as segments */
    uint64_t max_reservation, addresses_left;
    uint64_t request;
    uint64_t high_water; /* the most that was ever in use at once, the request included */
    uint64_t committed;
    uint64_t mapped; /* addresses that have memory */
    bool is_under_pressure;
} th_figures;

#endif
