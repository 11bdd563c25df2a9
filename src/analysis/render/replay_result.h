/* The result of a replay, for people and as JSON. */
#ifndef TH_ANALYSIS_REPLAY_RESULT_H
#define TH_ANALYSIS_REPLAY_RESULT_H

#include "analysis/replay/replay.h"

#include <jansson.h>
#include <stdio.h>

/* `min_capacity` is TALLY_UNSET if none was found. */
void th_write_replay_text(FILE *out, const th_trace *trace, const th_replay *replay,
                          int64_t min_capacity);
json_t *th_replay_json(const th_trace *trace, const th_replay *replay, int64_t min_capacity);

#endif
