#include "analysis/answer/repeats.h"

#include "analysis/model/walk.h"

enum {
    MOST_MICRO_BATCHES = 16,
    MOST_PILED_PASSES = 8, /* forward passes that one backward pass follows */
    MOST_DECODED_AT_ONCE = 16,
    MOST_WEIGHTS_ALIKE_IN_A_LAYER = 16, /* with their gradients and the optimizer's state */
    LEAST_SWING_OF_A_STEP = 16,         /* blocks that it holds at its height, and then frees */
    LONGEST_SEQUENCE = 16,
    ALLOCS_AFTER_DEATH = 16
};

/* What the finished turns of a repeat did. */
typedef struct evidence {
    uint64_t with_model, with_embedding, with_training, with_loading, outside_generation;
    uint64_t allocated_bytes, swing, smaller_gains;
    uint64_t first_level, first_blocks; /* where the first turn starts */
    uint64_t level, blocks;             /* and the latest */
    uint64_t first_frees, frees;
    int64_t gain;
    uint64_t weights, weights_alike;
    uint64_t width;                  /* the smallest size that several weights have */
    uint64_t prompt, last_embedded;  /* embeddings: the largest by the first turn's end */
    uint64_t with_few_positions;     /* that embed as little as the turn before */
    TH_ARRAY(uint64_t) fresh_starts; /* with fewer blocks live than at the start before */
    th_shapes shapes;

    /* The turn under way. */
    uint8_t any_activities, common_activities;
    uint64_t bytes, most_blocks, fewest_blocks, embedded;
} evidence;

typedef struct totals {
    uint64_t frees, inherited_frees;
    bool inherits_from_a_loop;
    uint64_t first_update, last_backward; /* allocations */
    uint64_t most_embedded;               /* bytes, since the last backward pass */
} totals;

static bool may_be_a_weight(const th_calls *calls, const th_trace_block *block) {
    if (block->kind != TH_KIND_UNKNOWN && block->kind != TH_KIND_WEIGHTS &&
        block->kind != TH_KIND_OTHER && block->kind != TH_KIND_TEMPORARIES)
        return false;
    return block->kind == TH_KIND_WEIGHTS || !(calls->all_activities & TH_IN_MODULE) ||
           !block->stack || calls->activities[block->stack] & (TH_IN_LOADING | TH_IN_SUBTASK);
}

/* Each layer has weights of its own, so the commonest large size counts the layers, or a multiple.
 */
static void count_weights(const th_calls *calls, const th_walk *walk, evidence *e) {
    th_key_map counts = {0};
    uint64_t most_bytes = 0;
    for (size_t i = 0; i < walk->held.count; i++) {
        const th_held_block *held = &walk->held.items[i];
        if (held->state != TH_BLOCK_LIVE || i == walk->event.block ||
            !may_be_a_weight(calls, &held->block))
            continue;
        size_t before = th_key_map_get(&counts, held->block.size);
        size_t alike = before == TH_NOWHERE ? 1 : before + 1;
        th_key_map_set(&counts, held->block.size, alike);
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

static void end_turn(evidence *e, uint64_t level, uint64_t blocks) {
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

static void start_turn(const th_calls *calls, const th_walk *walk, const totals *now,
                       th_repeat *repeat, evidence *e) {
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

static totals gather(th_calls *calls, th_repeat *repeats, evidence *all, size_t count) {
    totals now = {0};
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
            evidence *e = &all[i];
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

/* The facts about one repeat that its judgement rests on. */
typedef struct hearing {
    const th_calls *calls;
    const totals *totals;
    const evidence *e;
    th_repeat *repeat;
    uint64_t turns; /* that were finished */
    bool has_died, keeps_much, embeds;
    bool began_earlier; /* it was under way when the history began */
} hearing;

static bool is_usual(const hearing *h, uint64_t turns) {
    return 2 * turns > h->turns;
}

/* How often a turn visits the busiest call, of those in an activity, or with 0 of the outer ones.
 */
static uint64_t visits_per_turn(const hearing *h, uint8_t activity) {
    const th_repeat *repeat = h->repeat;
    uint64_t first = repeat->starts.items[0], last = repeat->starts.items[h->turns], most = 0;
    uint64_t slack = 2 * (last - first) / h->turns;
    for (uint32_t i = 1; i < h->calls->all.count; i++) {
        const th_call_node *call = &h->calls->all.items[i];
        bool counts = activity ? call->activities & activity : th_call_is_outer(h->calls, i);
        if (counts && call->first + slack >= first && call->first < last && call->last > first)
            most = th_max(most, call->visits);
    }
    return (most + h->turns / 2) / (h->turns + 1);
}

static bool goes_through_all_layers(const hearing *h) {
    uint64_t layers = visits_per_turn(h, TH_IN_MODEL);
    return layers >= TH_MIN_REPEATS &&
           h->e->weights_alike <= MOST_WEIGHTS_ALIKE_IN_A_LAYER * layers;
}

/* A step has a gradient or an activation for most weights, and a layer for few. */
static bool swings_like_a_step(const hearing *h) {
    uint64_t swing = h->e->swing / h->turns;
    return swing >= th_max(LEAST_SWING_OF_A_STEP, h->e->weights_alike) &&
           8 * swing >= h->e->weights;
}

/* The modules of a Sequential may recur several times in a pass, at distances that recur too. */
static size_t find_pass_length(const th_repeat *repeat) {
    const uint64_t *at = repeat->starts.items;
    size_t count = repeat->starts.count;
    for (size_t length = 1; length <= LONGEST_SEQUENCE && 4 * length <= count; length++) {
        size_t i = length + 1;
        while (i + length + 1 < count && at[i + 1] - at[i] == at[i + length + 1] - at[i + length])
            i++;
        if (i + length + 1 >= count)
            return length;
    }
    return 0;
}

/* Nothing recurs but the inside of a model, which is either called again or goes over its layers.
 */
static bool model_is_called_again(const hearing *h) {
    th_repeat *repeat = h->repeat;
    th_fork fork = repeat->fork;
    if (h->embeds || (fork.is_own_forward && fork.branches >= 3 && goes_through_all_layers(h)))
        return true;
    if (!h->e->weights)
        return false;
    if (!fork.is_sequence)
        return fork.is_own_forward && !h->e->weights_alike && !h->has_died;
    size_t length = find_pass_length(repeat), passes = 0;
    if (!length || h->e->weights_alike > length)
        return false;
    for (size_t i = 0; i < repeat->starts.count; i += length)
        repeat->starts.items[passes++] = repeat->starts.items[i];
    repeat->starts.count = passes;
    return true;
}

/* A layer calls some modules several times too, but then each turn has weights of its own. */
static bool has_weights_for_each_turn(const hearing *h) {
    uint64_t turns = h->repeat->turns_in_a_row, alike = h->e->weights_alike;
    return !h->calls->marks.count && turns > MOST_WEIGHTS_ALIKE_IN_A_LAYER / 4 &&
           alike >= turns * visits_per_turn(h, TH_IN_MODEL) &&
           (h->has_died || h->began_earlier || alike % turns == 0);
}

/* For a loop that the program runs itself, outside any model. */
static bool may_be_layers(const hearing *h) {
    const evidence *e = h->e;
    const th_repeat *repeat = h->repeat;
    if (h->embeds || (!repeat->calls_model && swings_like_a_step(h)))
        return false;
    if (goes_through_all_layers(h))
        return has_weights_for_each_turn(h);
    bool is_given_back = h->calls->last_level < e->first_level + (e->level - e->first_level) / 2;
    if (h->keeps_much && is_given_back)
        return true;
    /* Without stacks, a part of a pass looks like any other loop. */
    if (!h->calls->has_calls &&
        (h->keeps_much || h->has_died || h->totals->inherited_frees >= TH_MIN_REPEATS))
        return true;
    uint64_t turns = th_max(TH_MIN_REPEATS, repeat->call ? repeat->turns_in_a_row : h->turns);
    bool may_be_cut = h->has_died || h->began_earlier || !repeat->call;
    return e->weights_alike >= turns && (may_be_cut || e->weights_alike % turns == 0);
}

static bool is_loading(const hearing *h) {
    const evidence *e = h->e;
    const uint64_t *starts = h->repeat->starts.items;
    if (h->repeat->calls_model)
        return !h->embeds && is_usual(h, e->with_loading) && h->keeps_much &&
               !goes_through_all_layers(h);
    bool frees_little = 10 * (e->frees - e->first_frees) < starts[h->turns] - starts[0];
    bool is_uneven = 8 * e->smaller_gains > h->turns;
    if (is_usual(h, e->with_loading) || frees_little ||
        (h->has_died && h->keeps_much && h->turns < MOST_MICRO_BATCHES))
        return true;
    /* Beside a model, a loop that never calls it prepares its weights or its data, or copies them.
     */
    if (h->calls->all_activities & TH_IN_MODEL)
        return !h->calls->marks.count || is_uneven || e->smaller_gains > 1;
    return is_uneven && e->blocks > e->first_blocks + h->turns / 2 &&
           (h->keeps_much || !h->calls->has_calls) && !swings_like_a_step(h);
}

/* For decoding in which little gets larger: with a window, a static cache or a list as cache. */
static bool decodes(const hearing *h) {
    const evidence *e = h->e;
    if (!h->embeds || visits_per_turn(h, TH_IN_EMBEDDING) > 2)
        return false;
    return th_text_grows(&e->shapes) || (is_usual(h, e->with_few_positions) &&
                                         (h->began_earlier || e->prompt >= 2 * e->last_embedded ||
                                          th_something_grows(&e->shapes)));
}

static bool is_tokens(const hearing *h) {
    return (!h->e->outside_generation && visits_per_turn(h, 0) < 2) ||
           th_sequence_grows(&h->e->shapes) || decodes(h);
}

/* Backward passes that lead up to one of the trace's few updates. */
static bool accumulates_gradients(const hearing *h) {
    const th_repeat *repeat = h->repeat;
    if (repeat->passes & TH_IN_OPTIMIZER)
        return false;
    if (!repeat->calls_model && h->calls->all_activities & TH_IN_MODEL)
        return true;
    if (h->calls->marks.count)
        return h->turns < MOST_MICRO_BATCHES ||
               h->calls->marks.items[h->calls->marks.count - 1] > repeat->last;
    size_t before = 0;
    while (before <= h->turns && repeat->starts.items[before] < h->totals->first_update)
        before++;
    return before >= 2 && TH_MIN_REPEATS * before > h->turns + 1;
}

/* Forward passes that pile up for a backward pass, which comes or which the program never reached.
 */
static bool awaits_backward(const hearing *h) {
    /* A recurrence keeps little more than its state for each of its many time steps. */
    if (!(h->keeps_much || h->calls->has_recurrence) || h->calls->marks.count >= 2)
        return false;
    uint64_t backward = h->totals->last_backward;
    bool may_be_one_step = h->turns < MOST_PILED_PASSES || h->calls->has_recurrence;
    return backward > h->repeat->last ||
           (h->has_died && may_be_one_step && (!backward || h->calls->marks.count));
}

static th_doubt judge(const hearing *h) {
    const th_repeat *repeat = h->repeat;
    if (repeat->trains)
        return accumulates_gradients(h) ? TH_DOUBT_MICRO_BATCHES : TH_DOUBT_NONE;
    if (repeat->fork.rarest && !model_is_called_again(h))
        return TH_DOUBT_LAYERS;
    if (is_loading(h))
        return TH_DOUBT_LOADING;
    if (!repeat->fork.rarest && may_be_layers(h))
        return TH_DOUBT_LAYERS;
    if (is_tokens(h))
        return TH_DOUBT_TOKENS;
    return repeat->calls_model && awaits_backward(h) ? TH_DOUBT_PILED_PASSES : TH_DOUBT_NONE;
}

/* When a request ends, what one token hands to the next is freed. That shows the requests even
 * where they allocate nothing of their own. */
static void look_for_requests(th_repeat *repeat, const evidence *e) {
    size_t requests = e->fresh_starts.count;
    if (requests <= TH_MIN_REPEATS || TH_MIN_REPEATS * requests > repeat->starts.count)
        return;
    memcpy(repeat->starts.items, e->fresh_starts.items, requests * sizeof(uint64_t));
    repeat->starts.count = requests;
    repeat->passes = 0;
    repeat->doubt = TH_DOUBT_NONE;
}

static void hear(const th_calls *calls, const totals *all, th_repeat *repeat, const evidence *e) {
    const th_trace *trace = calls->trace;
    if (repeat->starts.count < TH_MIN_REPEATS) {
        repeat->doubt = TH_DOUBT_LAYERS;
        return;
    }
    hearing h = {calls, all, e, repeat, .turns = repeat->starts.count - 1};
    h.has_died = trace->oom_count && trace->allocs_after_oom < ALLOCS_AFTER_DEATH;
    /* A large workspace for each call can hide in bytes what shows in blocks. */
    uint64_t allocs = repeat->starts.items[h.turns] - repeat->starts.items[0];
    h.keeps_much = e->level > e->first_level + e->allocated_bytes / 4 ||
                   e->blocks > e->first_blocks + allocs / 3;
    h.began_earlier = (all->inherited_frees || all->inherits_from_a_loop) &&
                      repeat->starts.items[0] <= allocs / h.turns + 1;
    h.embeds = is_usual(&h, e->with_embedding);
    repeat->trains = is_usual(&h, e->with_training);
    repeat->calls_model = is_usual(&h, e->with_model);
    repeat->doubt = judge(&h);
    if (repeat->doubt == TH_DOUBT_TOKENS && repeat->turns_in_a_row == repeat->visits)
        look_for_requests(repeat, e);
}

void th_examine_repeats(th_calls *calls, th_repeat *repeats, size_t count) {
    if (!count)
        return;
    evidence *all = th_zeroed(count, sizeof *all);
    for (size_t i = 0; i < count; i++)
        all[i].shapes = th_shapes_start(calls->trace, calls->activities);
    totals found = gather(calls, repeats, all, count);
    for (size_t i = 0; i < count; i++) {
        hear(calls, &found, &repeats[i], &all[i]);
        th_shapes_release(&all[i].shapes);
        free(all[i].fresh_starts.items);
    }
    free(all);
}
