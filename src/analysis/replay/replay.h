/* Plays a script through one allocator, and searches for the smallest device that it needs. */
#ifndef TH_ANALYSIS_REPLAY_H
#define TH_ANALYSIS_REPLAY_H

#include "analysis/replay/script.h"
#include "analysis/replay/subject.h"

enum { TH_DEFAULT_LAG = 1000 };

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
    size_t failed_call; /* with `oom`, after TH_REPLAY_OUT_OF_MEMORY */
    tally_oom oom;
    th_message error; /* after TH_REPLAY_NOT_STARTED and TH_REPLAY_FAULT */
} th_replay;

th_replay th_replay_script(const th_script *script, th_replay_options options);
void th_replay_release(th_replay *replay);

/* What one allocator needs. The flags are false unless the script has a failed request whose room
 * is known. */
typedef struct th_fit {
    int64_t min_capacity_bytes; /* or TALLY_UNSET */
    bool gets_past;             /* it serves that request in that room */
    bool contradicts_recording; /* its replay does, but it is the allocator that really failed */
} th_fit;

/* Bisects, in whole MiB, for the smallest capacity on which the passes complete: at least two,
 * unless the script has a failed request, which then counts. False if a replay ends in anything but
 * success or out of memory. */
bool th_find_capacity(const th_script *script, th_replay_options options, th_fit *fit,
                      th_message *error);

#endif
