/* Random work on three streams, which makes a pool grow, stitch, wait, run out and unmap. */
#ifndef TESTS_OBSERVE_WORKLOAD_H
#define TESTS_OBSERVE_WORKLOAD_H

#include "support/rig.h"

#define WORKLOAD_DEVICE "capacity:96MiB,lag:4"

typedef struct workload {
    const rig *rig;
    uint64_t random;
    void *blocks[48];
} workload;

void workload_step(workload *self);
/* Frees and trims everything. */
void workload_end(workload *self);

#endif
