/* The search for the smallest device on which a trace completes. */
#include "analysis/replay/replay.h"

#include "base/size_text.h"

#include <inttypes.h>

typedef struct search {
    const th_script *script;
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
    th_replay replay = th_replay_script(s->script, s->options);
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

/* The room that the job failed in is tried first, so that the result and the verdict agree. */
static bool probe_room(search *s, th_fit *fit) {
    const th_shortage *shortage = &s->script->shortage;
    uint64_t room_mib = shortage->room_bytes / TH_MIB;
    if (!s->script->has_failed_request || room_mib <= s->fails_mib)
        return true;
    if (!probe(s, room_mib))
        return false;
    fit->contradicts_recording = s->fits_mib && s->options.allocator == shortage->allocator;
    if (fit->contradicts_recording) {
        s->fits_mib = 0;
        s->fails_mib = room_mib;
    }
    fit->gets_past = s->fits_mib != 0;
    return true;
}

static bool probe_with_room_to_spare(search *s) {
    uint64_t roomy_mib = whole_mib(th_roomy_capacity(s->script->with_failed_request));
    if (!probe(s, th_max(roomy_mib, 2 * s->fails_mib)))
        return false;
    return s->fits_mib ||
           th_refuse(s->error, "no capacity is enough: the trace runs out of memory even on %s",
                     TH_SIZE(s->options.capacity));
}

bool th_find_capacity(const th_script *script, th_replay_options options, th_fit *fit,
                      th_message *error) {
    uint64_t least = th_max(script->with_failed_request.least_bytes, script->skipped_peak);
    *fit = (th_fit){.min_capacity_bytes = least ? TALLY_UNSET : 0};
    if (!least)
        return true;
    options.with_failed_request = true;
    if (!script->has_failed_request && !options.is_one_pass_enough)
        options.passes = th_max(options.passes, 2);
    search s = {script, options, error, .fails_mib = whole_mib(least) - 1};
    if (!probe_room(&s, fit) || (!s.fits_mib && !probe_with_room_to_spare(&s)))
        return false;
    /* What the replay committed with room to spare nearly always fits, so trying it saves most of
     * the bisection. */
    uint64_t taken_mib = th_max(s.committed_mib, s.fails_mib + 1);
    if (taken_mib < s.fits_mib && !probe(&s, taken_mib))
        return false;
    while (s.fits_mib - s.fails_mib > 1)
        if (!probe(&s, s.fails_mib + (s.fits_mib - s.fails_mib) / 2))
            return false;
    fit->min_capacity_bytes = (int64_t)(s.fits_mib * TH_MIB);
    return true;
}
