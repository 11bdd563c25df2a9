#include "analysis/answer/turns.h"

#include "analysis/model/walk.h"

enum { MOST_DECODED_AT_ONCE = 16 };

static bool may_be_a_weight(const th_calls *calls, const th_trace_block *block) {
    if (block->kind != TH_KIND_UNKNOWN && block->kind != TH_KIND_WEIGHTS &&
        block->kind != TH_KIND_OTHER && block->kind != TH_KIND_TEMPORARIES)
        return false;
    return block->kind == TH_KIND_WEIGHTS || !(calls->all_activities & TH_IN_MODULE) ||
           !block->stack || calls->activities[block->stack] & (TH_IN_LOADING | TH_IN_SUBTASK);
}

/* Each layer has weights of its own, so the size that holds the most bytes occurs once for each
 * layer, or a multiple of that. Its count becomes `weights_alike`. */
static void count_weights(const th_calls *calls, const th_walk *walk, th_turns *e) {
    th_key_map counts = {0};
    uint64_t most_bytes = 0;
    for (size_t i = 0; i < walk->held.count; i++) {
        const th_held_block *held = &walk->held.items[i];
        if (held->state != TH_BLOCK_LIVE || i == walk->event.block ||
            !may_be_a_weight(calls, &held->block))
            continue;
        size_t alike = th_count_up(&counts, held->block.size);
        e->weights++;
        if (alike >= TH_MIN_REPEATS && (!e->width || held->block.size < e->width))
            e->width = held->block.size;
        if (alike >= TH_MIN_REPEATS && alike * held->block.size > most_bytes) {
            most_bytes = alike * held->block.size;
            e->weights_alike = alike;
        }
    }
    th_key_map_release(&counts);
}

static void end_turn(th_turns *e, uint64_t level, uint64_t blocks) {
    int64_t gain = (int64_t)level - (int64_t)e->level;
    e->with_model += (e->any_activities & TH_IN_MODEL) != 0;
    e->with_embedding += (e->any_activities & TH_IN_EMBEDDING) != 0;
    e->with_training += (e->any_activities & (TH_IN_BACKWARD | TH_IN_OPTIMIZER)) != 0;
    e->with_loading += (e->any_activities & TH_IN_LOADING) != 0;
    e->outside_generation += !(e->common_activities & TH_IN_GENERATION);
    e->with_few_positions += e->embedded && e->embedded == e->last_embedded &&
                             e->embedded <= MOST_DECODED_AT_ONCE * e->width;
    e->last_embedded = e->embedded;
    e->allocated_bytes += e->bytes;
    uint64_t range = e->most_blocks - th_min(e->most_blocks, e->fewest_blocks);
    e->swing += range - th_min(range, th_max(blocks, e->blocks) - th_min(blocks, e->blocks));
    e->smaller_gains += gain < e->gain;
    e->gain = gain;
    th_shapes_end_iteration(&e->shapes);
}

static void start_turn(const th_calls *calls, const th_walk *walk, const th_walk_totals *now,
                       th_repeat *repeat, th_turns *e) {
    uint64_t level = walk->levels.requested - walk->block.size, blocks = walk->live_blocks - 1;
    if (repeat->starts.count) {
        end_turn(e, level, blocks);
    } else {
        count_weights(calls, walk, e);
        repeat->anchor.stack = walk->block.stack;
        e->first_level = level;
        e->first_blocks = blocks;
        e->first_frees = now->frees;
    }
    if (repeat->starts.count == 1)
        e->prompt = now->most_embedded;
    if (!repeat->starts.count || blocks < e->blocks)
        TH_APPEND(e->fresh_starts, walk->allocs);
    TH_APPEND(repeat->starts, walk->allocs);
    e->level = level;
    e->blocks = blocks;
    e->frees = now->frees;
    e->bytes = e->embedded = e->most_blocks = e->any_activities = 0;
    e->fewest_blocks = blocks;
    e->common_activities = UINT8_MAX;
}

static bool starts_turn(const th_calls *calls, const th_walk *walk, const th_repeat *repeat) {
    if (repeat->call)
        return calls->all.items[repeat->call].entered == walk->allocs;
    return walk->block.stack == repeat->anchor.stack &&
           (!repeat->anchor.size || walk->block.size == repeat->anchor.size);
}

th_walk_totals th_gather_turns(th_calls *calls, th_repeat *repeats, th_turns *all, size_t count) {
    th_walk_totals now = {0};
    for (size_t i = 0; i < count; i++)
        all[i].shapes = th_shapes_start(calls->trace, calls->activities);
    for (th_walk walk = th_walk_start(calls->trace, "Finding steps"); th_walk_next(&walk);) {
        if (walk.event.kind == TH_EVENT_FREE) {
            uint64_t number = walk.held.items[walk.event.block].number;
            now.frees++;
            now.inherited_frees += !number;
            for (size_t i = 0; i < count; i++)
                if (repeats[i].starts.count &&
                    number >= repeats[i].starts.items[repeats[i].starts.count - 1])
                    th_shapes_observe_free(&all[i].shapes, &walk.block);
        }
        if (walk.event.kind == TH_EVENT_INHERIT && calls->of_stack[walk.block.stack])
            now.inherits_from_a_loop |=
                calls->all.items[calls->of_stack[walk.block.stack]].visits >= TH_MIN_REPEATS;
        if (walk.event.kind != TH_EVENT_ALLOC)
            continue;
        th_calls_follow(calls, walk.block.stack, walk.allocs);
        uint8_t activities = calls->activities[walk.block.stack];
        activities |= walk.block.phase == TH_PHASE_BACKWARD ? TH_IN_BACKWARD : 0;
        uint64_t embedded = activities & TH_IN_EMBEDDING ? walk.block.size : 0;
        now.most_embedded = activities & TH_IN_BACKWARD ? 0 : th_max(now.most_embedded, embedded);
        if (activities & TH_IN_BACKWARD)
            now.last_backward = walk.allocs;
        if (activities & TH_IN_OPTIMIZER && !now.first_update)
            now.first_update = walk.allocs;
        for (size_t i = 0; i < count; i++) {
            th_turns *e = &all[i];
            if (starts_turn(calls, &walk, &repeats[i]))
                start_turn(calls, &walk, &now, &repeats[i], e);
            if (!repeats[i].starts.count || repeats[i].starts.count == repeats[i].visits)
                continue;
            e->any_activities |= activities;
            e->common_activities &= activities;
            e->bytes += walk.block.size;
            e->embedded = th_max(e->embedded, embedded);
            e->most_blocks = th_max(e->most_blocks, walk.live_blocks);
            e->fewest_blocks = th_min(e->fewest_blocks, walk.live_blocks);
            th_shapes_observe(&e->shapes, &walk.block);
        }
    }
    return now;
}

void th_turns_release(th_turns *turns) {
    th_shapes_release(&turns->shapes);
    free(turns->fresh_starts.items);
}
