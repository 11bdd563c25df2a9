#include "analysis/replay/replay.h"

typedef struct player {
    const th_script *script;
    th_replay *replay;
    th_subject *subject;
    void **blocks; /* by slot */
} player;

static th_demand demand_of(const player *p) {
    return p->replay->options.with_failed_request ? p->script->with_failed_request
                                                  : p->script->as_recorded;
}

/* Keeps the first fault, which outranks running out of memory. Returns false. */
static bool fault(player *p, const char *place, const char *cause) {
    if (p->replay->outcome == TH_REPLAY_FAULT)
        return false;
    p->replay->outcome = TH_REPLAY_FAULT;
    return th_refuse(&p->replay->error, "the allocator failed in pass %zu at %s: %s",
                     p->replay->passes.count, place, cause);
}

/* The allocator judges one instant, while the script also knows what is still to come. */
static int64_t verdict_in_hindsight(const player *p, const tally_oom *oom) {
    if (oom->verdict != TALLY_OOM_FRAGMENTED)
        return oom->verdict;
    uint64_t room = p->replay->options.capacity;
    int64_t lack = TALLY_OOM_FULL;
    if (oom->limit_bytes != TALLY_UNSET && (uint64_t)oom->limit_bytes < room) {
        room = (uint64_t)oom->limit_bytes;
        lack = TALLY_OOM_OVER_LIMIT;
    }
    if (demand_of(p).requested_bytes > room)
        return lack;
    if (demand_of(p).least_bytes > room)
        return TALLY_OOM_HELD_OUTSIDE;
    th_shortage shortage = p->script->shortage;
    shortage.oom = *oom;
    return p->script->has_failed_request && th_pieces_are_incidental(&shortage, room)
               ? lack
               : TALLY_OOM_FRAGMENTED;
}

/* Returns the number of calls that were made. */
static size_t play_calls(player *p) {
    const th_script *script = p->script;
    for (size_t i = 0; i < script->calls.count; i++) {
        const th_call *call = &script->calls.items[i];
        if (call->source == TH_FROM_FAILURE && !p->replay->options.with_failed_request)
            continue;
        tally_status status = p->subject->play(p->subject, call, &p->blocks[call->slot]);
        if (status == TALLY_OK)
            continue;
        if (call->kind == TH_CALL_ALLOC && status == TALLY_ERROR_OUT_OF_MEMORY) {
            p->replay->outcome = TH_REPLAY_OUT_OF_MEMORY;
            p->replay->failed_call = i;
            p->replay->oom = p->subject->oom;
            p->replay->oom.verdict = verdict_in_hindsight(p, &p->subject->oom);
        } else {
            fault(p, th_script_locate(script, i).text, p->subject->error.text);
        }
        return i;
    }
    return script->calls.count;
}

/* After a pass that stopped at `first`, the rest of the script has a free for each live block. */
static void free_what_is_live(player *p, size_t first) {
    for (size_t i = first; i < p->script->calls.count; i++) {
        const th_call *call = &p->script->calls.items[i];
        if (call->kind == TH_CALL_FREE && p->blocks[call->slot] &&
            p->subject->play(p->subject, call, &p->blocks[call->slot]) != TALLY_OK)
            fault(p, "its end", p->subject->error.text);
    }
}

static void play_pass(player *p) {
    th_replay *replay = p->replay;
    TH_APPEND(replay->passes, (th_replay_pass){0});
    size_t made = play_calls(p);
    th_replay_pass *pass = &replay->passes.items[replay->passes.count - 1];
    if (p->subject->end_pass(p->subject, pass) != TALLY_OK)
        fault(p, "its end", p->subject->error.text);
    if (pass->peak_committed_bytes > replay->peak_committed_bytes)
        replay->peak_committed_bytes = pass->peak_committed_bytes;
    if (replay->outcome == TH_REPLAY_COMPLETED &&
        (uint64_t)pass->peak_requested_bytes != demand_of(p).requested_bytes)
        fault(p, "its end", "peak requested in the books differs from the trace's");
    free_what_is_live(p, made);
}

th_replay th_replay_script(const th_script *script, th_replay_options options) {
    th_replay replay = {.options = options};
    th_message error;
    player p = {script, &replay,
                .subject = options.allocator == TH_ALLOCATOR_TALLYHEAP
                               ? th_open_tallyheap(options, &error)
                               : th_open_pytorch(options)};
    if (!p.subject) {
        replay.outcome = TH_REPLAY_NOT_STARTED;
        th_refuse(&replay.error, "cannot start the replay: %s", error.text);
        return replay;
    }
    p.blocks = th_zeroed(script->slot_count + 1, sizeof *p.blocks);
    while (replay.passes.count < options.passes && replay.outcome == TH_REPLAY_COMPLETED)
        play_pass(&p);
    free((void *)p.blocks);
    if (!p.subject->close(p.subject, &error))
        fault(&p, "the closing of the device", error.text);
    return replay;
}

void th_replay_release(th_replay *replay) {
    TH_DISCARD(replay->passes);
}
