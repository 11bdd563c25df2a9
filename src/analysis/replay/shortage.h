/* The last request that failed in a recording: how much was lacking, and why. */
#ifndef TH_ANALYSIS_SHORTAGE_H
#define TH_ANALYSIS_SHORTAGE_H

#include "analysis/model/walk.h"
#include "analysis/replay/allocator_kind.h"

/* What a step like the last whole one takes, with the optimizer's state that it left behind. The
 * first step makes that state after its own peak, so the second needs more. */
typedef struct th_step_demand {
    uint64_t bytes; /* 0 unless that step also made the request that failed */
    /* Of the step under way. Its peak leaves out the optimizer's blocks. */
    uint64_t of_optimizer, peak, latest_level;
    size_t latest_block;
    bool has_made_request;
} th_step_demand;

/* The most that was live before the failure. */
typedef struct th_earlier_peaks {
    uint64_t halfway; /* in the first half of the history */
    uint64_t overall;
    uint64_t climbs;  /* in the second half: to a new peak, after a drop */
    bool has_dropped; /* since the overall peak */
    th_step_demand step;
} th_earlier_peaks;

typedef struct th_shortage {
    tally_oom oom;               /* completed from the trace where the file is silent */
    uint64_t needed_bytes;       /* the live blocks and the request */
    uint64_t private_idle_bytes; /* cached, but in private pools that the request cannot use */
    uint64_t room_bytes;         /* the most that the allocator could have held, or 0 if unknown */
    th_earlier_peaks peaks;
    th_allocator_kind allocator; /* the one that failed */
    bool is_unexplained;         /* memory that the trace knows nothing of was set aside */
    bool is_fatal;               /* the program did next to nothing afterwards */
} th_shortage;

/* Call it after each event up to the failure. */
void th_follow_peaks(th_earlier_peaks *peaks, const th_walk *walk);
/* The walk is at the failure. */
th_shortage th_shortage_at(const th_walk *walk, th_earlier_peaks peaks, uint64_t private_idle);

/* Whether a step like the last whole one exceeds `room`, though that one completed. */
bool th_step_exceeds(const th_shortage *shortage, uint64_t room);
/* Whether the job wanted more than ever, or would outgrow `room` at its recent pace. */
bool th_is_growing(const th_shortage *shortage, uint64_t room);
/* Whether it was growing, and `room` is no more than it had or leaves it little to spare. */
bool th_is_filling(const th_shortage *shortage, uint64_t room);
/* Whether the use of what was cached in pieces would only have put off the end. */
bool th_pieces_are_incidental(const th_shortage *shortage, uint64_t room);
/* Next to nothing was allocated after the last request that failed. */
bool th_died_of_failure(const th_trace *trace);

#endif
