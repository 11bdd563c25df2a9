#include "analysis/answer/failure.h"

th_failure th_failure_at(const th_walk *walk) {
    return (th_failure){.moment = th_moment_of(walk)};
}

/* Another allocator is advised only against fragmentation, since it would merely put off any other
 * failure. */
static void choose_remedy(th_failure *failure) {
    /* PyTorch's modes come first, since a setting is a smaller change than another library. */
    static const th_allocator_kind order[] = {TH_ALLOCATOR_EXPANDABLE, TH_ALLOCATOR_PYTORCH,
                                              TH_ALLOCATOR_TALLYHEAP};
    const th_shortage *shortage = &failure->shortage;
    if (shortage->oom.verdict != TALLY_OOM_FRAGMENTED || shortage->allocator == TH_ALLOCATOR_COUNT)
        return;
    int64_t recorded = failure->fits[shortage->allocator].min_capacity_bytes;
    for (size_t i = 0; i < TH_COUNT(order) && !failure->remedy_bytes; i++) {
        const th_fit *fit = &failure->fits[order[i]];
        if (fit->gets_past && recorded > fit->min_capacity_bytes) {
            failure->remedy = order[i];
            failure->remedy_bytes = (uint64_t)(recorded - fit->min_capacity_bytes);
        }
    }
}

static void find_fit(th_fit *fit, const th_script *script, th_allocator_kind kind,
                     bool oldest_first) {
    th_replay_options options = {kind, .virtual_memory = true, .passes = 1, .lag = TH_DEFAULT_LAG,
                                 .oldest_first = oldest_first};
    th_message error;
    if (script->trace->lacks_blocks || script->shortage.is_unexplained ||
        !th_find_capacity(script, options, fit, &error))
        *fit = (th_fit){.min_capacity_bytes = TALLY_UNSET};
}

/* Releases of PyTorch choose differently among equal blocks, and no snapshot names its release. If
 * the older rule does not reproduce the failure and the newer does, the newer is used. */
static void try_newer_pytorch(th_failure *failure, const th_script *script) {
    th_allocator_kind recorded = script->shortage.allocator;
    if (recorded != TH_ALLOCATOR_PYTORCH || !failure->fits[recorded].contradicts_recording)
        return;
    th_fit fit;
    find_fit(&fit, script, recorded, true);
    if (!fit.contradicts_recording)
        failure->fits[recorded] = fit;
}

void th_failure_find_capacity(th_failure *failure, const th_trace *trace) {
    if (!trace->oom_count)
        return;
    th_script script = th_script_of(trace, TH_UP_TO_FAILURE);
    failure->shortage = script.shortage;
    for (th_allocator_kind kind = 0; kind < TH_ALLOCATOR_COUNT; kind++)
        find_fit(&failure->fits[kind], &script, kind, false);
    try_newer_pytorch(failure, &script);
    choose_remedy(failure);
    th_script_release(&script);
}

void th_failure_release(th_failure *failure) {
    th_moment_release(&failure->moment);
}
