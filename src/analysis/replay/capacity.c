/* The search for the smallest device on which a trace completes. */
#include "analysis/replay/replay.h"

#include "base/size_text.h"

#include <inttypes.h>

typedef struct search {
    const th_trace *trace;
    th_replay_options options;
    th_message *error;
    uint64_t fails_mib;
    uint64_t fits_mib;      /* 0 until one is known */
    uint64_t committed_mib; /* by the latest replay */
} search;

static uint64_t whole_mib(uint64_t bytes) {
    return th_round_up(bytes, TH_MIB) / TH_MIB;
}

/* Moves one of the two bounds to `mib`. */
static bool probe(search *s, uint64_t mib) {
    s->options.capacity = mib * TH_MIB;
    th_replay replay = th_replay_trace(s->trace, s->options);
    th_replay_release(&replay);
    s->committed_mib = whole_mib((uint64_t)replay.peak_committed_bytes);
    if (replay.outcome == TH_REPLAY_COMPLETED)
        s->fits_mib = mib;
    else if (replay.outcome == TH_REPLAY_OUT_OF_MEMORY)
        s->fails_mib = mib;
    else
        return th_refuse(s->error, "with --capacity %" PRIu64 "MiB, %s", mib, replay.error.text);
    return true;
}

bool th_find_capacity(const th_trace *trace, th_replay_options options, uint64_t *capacity,
                      th_message *error) {
    *capacity = 0;
    if (!trace->peak_requested_bytes)
        return true;
    options.passes = th_max(options.passes, 2);
    search s = {trace, options, error, .fails_mib = whole_mib(trace->peak_requested_bytes) - 1};
    if (!probe(&s, whole_mib(th_roomy_capacity(trace))))
        return false;
    if (!s.fits_mib)
        return th_refuse(error, "no capacity is enough: the trace runs out of memory even on %s",
                         TH_SIZE(s.options.capacity));
    /* What it took with room to spare nearly always fits, and saves most of the steps. */
    if (!probe(&s, s.committed_mib))
        return false;
    while (s.fits_mib - s.fails_mib > 1)
        if (!probe(&s, s.fails_mib + (s.fits_mib - s.fails_mib) / 2))
            return false;
    *capacity = s.fits_mib * TH_MIB;
    return true;
}
