/* Runs a trace through the real allocator on a simulated device.
 *
 * Each event queues one write to its block on the block's stream: after an allocation, and before
 * a free. The device so has work in flight, and reports any reuse or unmap that races with it. */
#ifndef TH_ANALYSIS_REPLAY_H
#define TH_ANALYSIS_REPLAY_H

#include "analysis/model/trace.h"

#include <tallyheap/sim.h>

enum { TH_DEFAULT_LAG = 1000 };
/* A search for a capacity replays a trace some twenty times. */
enum { TH_EVENTS_BEFORE_FAILURE = 200000 };

typedef struct th_replay_options {
    bool virtual_memory;
    uint64_t capacity;
    uint64_t passes;
    uint64_t lag;
} th_replay_options;

typedef struct th_replay_pass {
    int64_t peak_committed_bytes;
    int64_t driver_calls;
    int64_t host_waits;
} th_replay_pass;

typedef enum th_replay_outcome {
    TH_REPLAY_COMPLETED,
    TH_REPLAY_OUT_OF_MEMORY,
    TH_REPLAY_NOT_STARTED, /* the device or the allocator refused its options */
    TH_REPLAY_FAULT        /* the allocator misused the device, or failed in another way */
} th_replay_outcome;

typedef struct th_replay {
    th_replay_options options;
    th_replay_outcome outcome;
    TH_ARRAY(th_replay_pass) passes; /* the last is partial if the replay stopped */
    int64_t peak_committed_bytes;
    size_t failed_event; /* with `oom`, after TH_REPLAY_OUT_OF_MEMORY */
    tally_oom oom;
    th_message error; /* after TH_REPLAY_NOT_STARTED and TH_REPLAY_FAULT */
} th_replay;

/* A replay needs every allocation and free stored, and no other event. This leaves the trace so.
 * With `grant_failed_request`, the last request that failed becomes an allocation, and the last
 * event; of what precedes the TH_EVENTS_BEFORE_FAILURE, only the blocks still live are kept.
 * Returns the peak of requested and rounding in the part that is left out. */
uint64_t th_prepare_replay(th_trace *trace, bool grant_failed_request);

/* A capacity that puts no pressure on the allocator. */
uint64_t th_roomy_capacity(const th_trace *trace);

th_replay th_replay_trace(const th_trace *trace, th_replay_options options);
void th_replay_release(th_replay *replay);

/* Bisects, in whole MiB, for the smallest capacity on which the passes complete, and at least two
 * of them. False if a replay ends in anything but success or out of memory. */
bool th_find_capacity(const th_trace *trace, th_replay_options options, uint64_t *capacity,
                      th_message *error);

#endif
