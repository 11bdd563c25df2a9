/* The result of `replay`, for people and as JSON. */
#ifndef TH_ANALYSIS_REPLAY_RESULT_H
#define TH_ANALYSIS_REPLAY_RESULT_H

#include "analysis/replay/replay.h"

#include <jansson.h>
#include <stdio.h>

/* Of one allocator, or with --compare of each in the order of their kinds. */
typedef struct th_replay_result {
    const th_script *script;
    bool has_capacity; /* the user chose one */
    size_t count;
    th_replay replays[TH_ALLOCATOR_COUNT];
    th_fit fits[TH_ALLOCATOR_COUNT];
} th_replay_result;

/* The replay completed, and the recording does not speak against its capacity. */
bool th_replay_passes(const th_replay_result *result, size_t index);
/* The verdict, and what limits it, as an array of sentences. */
json_t *th_replay_summary(const th_replay_result *result);

void th_write_replay_text(FILE *out, const th_replay_result *result);
json_t *th_replay_json(const th_replay_result *result);

#endif
