/* The real allocator on a simulated device.
 *
 * Each call queues one write to its block on the block's stream: after an allocation, and before a
 * free. The device so has work in flight, and reports any reuse or unmap that races with it. */
#include "analysis/replay/subject.h"
#include "analysis/support/memory.h"

#include <inttypes.h>
#include <tallyheap/sim.h>
#include <tallyheap/streams.h>

typedef struct player {
    th_subject subject;
    tally_device device;
    tally_allocator *allocator;
    TH_ARRAY(tally_private_pool) pools; /* by the trace's numbers, less one */
    tally_sim_report before;            /* the pass */
} player;

static tally_status noted(player *p, tally_status status) {
    if (status != TALLY_OK)
        th_refuse(&p->subject.error, "%s", tally_last_error());
    return status;
}

static tally_status touch(player *p, const th_call *call, void *block) {
    return tally_sim_launch(p->device, th_pointer_to(call->stream), TALLY_SIM_WRITE, block,
                            call->size);
}

static tally_status allocate(player *p, const th_call *call, void **block) {
    tally_stream stream = th_pointer_to(call->stream);
    tally_status status =
        call->private_pool
            ? tally_private_pool_alloc(p->allocator, p->pools.items[call->private_pool - 1],
                                       call->size, 0, stream, block)
            : tally_alloc(p->allocator, call->size, 0, stream, block);
    if (status == TALLY_ERROR_OUT_OF_MEMORY)
        (void)tally_last_oom(&p->subject.oom);
    return status == TALLY_OK ? touch(p, call, *block) : status;
}

static tally_status free_block(player *p, const th_call *call, void **block) {
    tally_status status = touch(p, call, *block);
    if (status == TALLY_OK)
        status = tally_free(p->allocator, *block);
    if (status == TALLY_OK)
        *block = NULL;
    return status;
}

static tally_status play(th_subject *subject, const th_call *call, void **block) {
    player *p = TH_CONTAINER(subject, player, subject);
    while (p->pools.count < call->private_pool) {
        tally_private_pool pool;
        tally_status status = tally_private_pool_create(p->allocator, &pool);
        if (status != TALLY_OK)
            return noted(p, status);
        TH_APPEND(p->pools, pool);
    }
    switch (call->kind) {
    case TH_CALL_ALLOC:
        return noted(p, allocate(p, call, block));
    case TH_CALL_FREE:
        return noted(p, free_block(p, call, block));
    case TH_CALL_TRIM:
        return noted(p,
                     tally_private_pool_trim(p->allocator, p->pools.items[call->private_pool - 1]));
    default:
        return noted(p, tally_verify(p->allocator));
    }
}

/* The allocator may have hidden a refused call, so the device is asked too. */
static bool check_device(player *p, th_message *error) {
    p->before = (tally_sim_report)TALLY_INIT(tally_sim_report);
    (void)tally_sim_get_report(p->device, &p->before);
    return p->before.misuses == 0 || th_refuse(error, "%s", p->before.first_misuse);
}

static tally_status end_pass(th_subject *subject, th_replay_pass *pass) {
    player *p = TH_CONTAINER(subject, player, subject);
    tally_stats stats = TALLY_INIT(tally_stats);
    tally_status status = noted(p, tally_get_stats(p->allocator, &stats));
    tally_sim_report before = p->before;
    if (!check_device(p, &subject->error))
        status = TALLY_ERROR_DRIVER;
    *pass = (th_replay_pass){stats.requested.all.peak, stats.committed.all.peak,
                             p->before.driver_calls - before.driver_calls,
                             p->before.host_waits - before.host_waits};
    return status == TALLY_OK ? noted(p, tally_reset_peaks(p->allocator)) : status;
}

static bool check(tally_status status, th_message *error) {
    return status == TALLY_OK || th_refuse(error, "%s", tally_last_error());
}

/* Giving everything back under running work is part of what the device checks. */
static bool close_player(th_subject *subject, th_message *error) {
    player *p = TH_CONTAINER(subject, player, subject);
    bool is_sound = true;
    for (size_t i = 0; is_sound && i < p->pools.count; i++)
        is_sound = check(tally_private_pool_release(p->allocator, p->pools.items[i]), error);
    is_sound = is_sound && check(tally_trim(p->allocator), error) && check_device(p, error);
    tally_status closed = tally_device_close(p->device);
    free(p->pools.items);
    free(p);
    return is_sound && check(closed, error);
}

th_subject *th_open_tallyheap(th_replay_options options, th_message *error) {
    player opened = {.subject = {play, end_pass, close_player, .oom = TALLY_INIT(tally_oom)}};
    th_message settings =
        th_message_of("capacity:%" PRIu64 ",virtual_memory:%s,lag:%" PRIu64, options.capacity,
                      options.virtual_memory ? "True" : "False", options.lag);
    if (!check(tally_sim_open(settings.text, &opened.device), error))
        return NULL;
    /* The figures are to be those that a framework's user gets. */
    if (!check(tally_default_allocator(opened.device, &opened.allocator), error) ||
        !check(tally_configure(opened.allocator, "undeclared_uses:True"), error) ||
        !check_device(&opened, error)) {
        (void)tally_device_close(opened.device);
        return NULL;
    }
    player *p = th_zeroed(1, sizeof *p);
    *p = opened;
    return &p->subject;
}
