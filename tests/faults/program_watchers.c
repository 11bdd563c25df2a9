/* The steps that measure: scopes, tags, events, recording and totals. */
#include "program_state.h"
#include "support/scratch.h"

#include <stdio.h>

void toggle_scope(step now) {
    tally_scope **scope = &p.scopes[now.slot % SCOPES];
    if (*scope == NULL)
        WORKS(tally_scope_open(p.layers[BUILT_IN], scope));
    else if (WORKS(tally_scope_close(*scope, NULL)))
        *scope = NULL;
}

static const char *tag_of(step now) {
    static char name[16];
    snprintf(name, sizeof name, "tag %d", now.amount);
    return now.amount != 0 ? name : NULL;
}

void tag_thread(step now) {
    WORKS(tally_set_thread_tag(layer_at(p.route), tag_of(now), NULL));
}

void tag_block(step now) {
    const slot *held = &p.slots[now.slot % SLOTS];
    if (held->block != NULL)
        WORKS(tally_set_block_tag(held->pool, held->block, tag_of(now)));
}

static void follow(void *context, const tally_event *event) {
    (void)context;
    if (event->device == p.device && event->kind == TALLY_EVENT_COMMIT)
        p.committed_by_events += (int64_t)event->size;
    if (event->device == p.device && event->kind == TALLY_EVENT_RELEASE)
        p.committed_by_events -= (int64_t)event->size;
}

void toggle_subscription(step now) {
    (void)now;
    p.committed_by_events = 0;
    if (p.subscription == NULL) {
        WORKS(tally_subscribe(NULL, follow, NULL, &p.subscription));
    } else {
        require(WORKS(tally_unsubscribe(p.subscription)));
        p.subscription = NULL;
    }
}

void toggle_recording(step now) {
    static const char *const options[] = {"stacks:none", "stacks:native", "last:8"};
    if (p.is_recording) {
        WORKS(tally_step(0));
        WORKS(tally_record_stop());
        p.is_recording = false;
    } else {
        p.is_recording = WORKS(tally_record_start(scratch_path("program.tally"),
                                                  options[now.amount % COUNT_OF(options)]));
    }
}

/* The caller of a release must know that no graph is being captured. */
void toggle_arena(step now) {
    uint64_t address = 0;
    if (!p.has_arena)
        p.has_arena = WORKS(tally_arena_commit(p.device, "heap", PAGE, &address));
    else if (!p.is_entered)
        p.has_arena = !WORKS(tally_arena_release(p.device, "heap", stream_of(now)));
}

static void count_process(void *count, const tally_process *process) {
    *(int *)count += process->relation == TALLY_RELATION_SELF;
}

void read_totals(step now) {
    WORKS(tally_declare_external(p.device, "window", now.amount));
    WORKS(tally_set_worker_id(now.slot));
    tally_budget budget = TALLY_INIT(tally_budget);
    tally_totals totals = TALLY_INIT(tally_totals);
    require_ok(tally_get_totals(p.device, &totals));
    if (WORKS(tally_get_budget(p.device, GIB, 0, &budget)))
        assert_is(budget.own_bytes, totals.footprint_bytes);
    int count = 0;
    if (WORKS(tally_visit_processes(TALLY_RELATION_SELF | TALLY_RELATION_OTHERS, count_process,
                                    &count)))
        assert_is(count, 1);
}

void check_watchers(int64_t committed_by_pools) {
    const tally_stats stats = stats_of(p.layers[BUILT_IN]);
    for (size_t i = 0; i < SCOPES; i++) {
        tally_scope_stats seen = TALLY_INIT(tally_scope_stats);
        if (p.scopes[i] != NULL) {
            require_ok(tally_scope_read(p.scopes[i], &seen));
            assert_is(seen.committed.start + seen.committed.net, stats.committed.all.current);
        }
    }
    static tally_tag_stats tags[256] = {TALLY_INIT(tally_tag_stats)};
    uint64_t count = 0;
    int64_t tagged = 0;
    require_ok(tally_get_tag_stats(p.layers[BUILT_IN], tags, COUNT_OF(tags), &count));
    for (size_t i = 0; i < count; i++)
        tagged += tags[i].requested_bytes;
    assert_is(tagged, stats.requested.all.current);
    if (p.subscription != NULL)
        assert_is(p.committed_by_events, committed_by_pools);
}

void end_watchers(void) {
    for (uint8_t i = 0; i < (uint8_t)SCOPES; i++)
        if (p.scopes[i] != NULL)
            toggle_scope((step){.slot = i});
    if (p.subscription != NULL)
        toggle_subscription((step){0});
    if (p.is_recording)
        toggle_recording((step){0});
    if (p.has_arena)
        toggle_arena((step){0});
}
