#include "analysis/replay/replay.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct player {
    const th_trace *trace;
    th_replay *replay;
    tally_device device;
    tally_allocator *allocator;
    void **pointers; /* by block; NULL unless live */
} player;

static tally_sim_report sim_report(const player *p) {
    tally_sim_report report = TALLY_INIT(tally_sim_report);
    (void)tally_sim_get_report(p->device, &report);
    return report;
}

/* Keeps the first fault, which outranks running out of memory. Returns false. */
static bool fault(player *p, const char *place, const char *cause) {
    if (p->replay->outcome == TH_REPLAY_FAULT)
        return false;
    p->replay->outcome = TH_REPLAY_FAULT;
    return th_refuse(&p->replay->error, "the allocator failed in pass %zu at %s: %s",
                     p->replay->passes.count, place, cause);
}

static bool check(player *p, tally_status status, const char *place) {
    return status == TALLY_OK || fault(p, place, tally_last_error());
}

/* The allocator may have hidden a refused call, so the device is asked too. */
static bool check_device(player *p, const char *place) {
    tally_sim_report report = sim_report(p);
    return report.misuses == 0 || fault(p, place, report.first_misuse);
}

static tally_status touch(player *p, size_t id) {
    const th_trace_block *block = &p->trace->blocks.items[id];
    return tally_sim_launch(p->device, th_pointer_to(block->stream), TALLY_SIM_WRITE,
                            p->pointers[id], block->size);
}

static tally_status allocate_block(player *p, size_t id) {
    const th_trace_block *block = &p->trace->blocks.items[id];
    tally_status status =
        tally_alloc(p->allocator, block->size, 0, th_pointer_to(block->stream), &p->pointers[id]);
    return status == TALLY_OK ? touch(p, id) : status;
}

static tally_status free_block(player *p, size_t id) {
    tally_status status = touch(p, id);
    if (status == TALLY_OK)
        status = tally_free(p->allocator, p->pointers[id]);
    if (status == TALLY_OK)
        p->pointers[id] = NULL;
    return status;
}

static bool play_events(player *p) {
    for (size_t i = 0; i < p->trace->events.count; i++) {
        const th_trace_event *event = &p->trace->events.items[i];
        bool frees = event->kind == TH_EVENT_FREE;
        tally_status status = frees ? free_block(p, event->block) : allocate_block(p, event->block);
        if (status == TALLY_OK)
            continue;
        if (frees || status != TALLY_ERROR_OUT_OF_MEMORY)
            return check(p, status, th_trace_locate(p->trace, event).text);
        p->replay->outcome = TH_REPLAY_OUT_OF_MEMORY;
        p->replay->failed_event = i;
        (void)tally_last_oom(&p->replay->oom);
        return false;
    }
    return true;
}

static bool free_what_is_live(player *p) {
    for (size_t i = 0; i < p->trace->events.count; i++) {
        size_t id = p->trace->events.items[i].block;
        if (p->pointers[id] && !check(p, free_block(p, id), "its end"))
            return false;
    }
    return true;
}

static bool play_pass(player *p) {
    th_replay *replay = p->replay;
    tally_sim_report before = sim_report(p);
    TH_APPEND(replay->passes, (th_replay_pass){0});
    bool completed = check(p, tally_reset_peaks(p->allocator), "its start") && play_events(p) &&
                     check(p, tally_verify(p->allocator), "its end") && free_what_is_live(p);

    tally_stats stats = TALLY_INIT(tally_stats);
    completed &= check(p, tally_get_stats(p->allocator, &stats), "its end");
    tally_sim_report after = sim_report(p);
    replay->passes.items[replay->passes.count - 1] = (th_replay_pass){
        .peak_committed_bytes = stats.committed.all.peak,
        .driver_calls = after.driver_calls - before.driver_calls,
        .host_waits = after.host_waits - before.host_waits,
    };
    if (stats.committed.all.peak > replay->peak_committed_bytes)
        replay->peak_committed_bytes = stats.committed.all.peak;
    if (completed && (uint64_t)stats.requested.all.peak != p->trace->peak_requested_bytes)
        return fault(p, "its end", "peak requested in the books differs from the trace's");
    return check_device(p, "its end") && completed;
}

static void play(player *p) {
    p->pointers = th_zeroed(p->trace->blocks.count, sizeof *p->pointers);
    while (p->replay->passes.count < p->replay->options.passes && play_pass(p))
        continue;
    /* Giving everything back under running work is part of what the device checks. */
    if (free_what_is_live(p) && check(p, tally_trim(p->allocator), "the final trim"))
        check_device(p, "the final trim");
    free((void *)p->pointers);
}

static void not_started(th_replay *replay) {
    replay->outcome = TH_REPLAY_NOT_STARTED;
    th_refuse(&replay->error, "cannot start the replay: %s", tally_last_error());
}

th_replay th_replay_trace(const th_trace *trace, th_replay_options options) {
    th_replay replay = {.options = options, .oom = TALLY_INIT(tally_oom)};
    player p = {.trace = trace, .replay = &replay};
    char settings[128];
    (void)snprintf(settings, sizeof settings, "capacity:%" PRIu64 ",virtual_memory:%s,lag:%" PRIu64,
                   options.capacity, options.virtual_memory ? "True" : "False", options.lag);
    if (tally_sim_open(settings, &p.device) != TALLY_OK) {
        not_started(&replay);
        return replay;
    }
    /* The figures are to be those that a framework's user gets. */
    if (tally_default_allocator(p.device, &p.allocator) == TALLY_OK &&
        tally_configure(p.allocator, "undeclared_uses:True") == TALLY_OK)
        play(&p);
    else
        not_started(&replay);
    check(&p, tally_device_close(p.device), "the closing of the device");
    return replay;
}

void th_replay_release(th_replay *replay) {
    free(replay->passes.items);
}

uint64_t th_roomy_capacity(const th_trace *trace) {
    return th_max(80 * TH_GIB, th_round_up(16 * trace->peak_requested_bytes, TH_GIB));
}
