#include "analysis/answer/repeats.h"

#include "analysis/answer/turns.h"

enum {
    MOST_MICRO_BATCHES = 16,
    MOST_PILED_PASSES = 8, /* forward passes that one backward pass follows */

    MOST_WEIGHTS_ALIKE_IN_A_LAYER = 16, /* with their gradients and the optimizer's state */
    LEAST_SWING_OF_A_STEP = 16,         /* blocks that it holds at its height, and then frees */
    LONGEST_SEQUENCE = 16,
    ALLOCS_AFTER_DEATH = 16
};

/* The facts about one repeat that its judgement rests on. */
typedef struct hearing {
    const th_calls *calls;
    const th_walk_totals *totals;
    const th_turns *e;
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
    const th_turns *e = h->e;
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
    const th_turns *e = h->e;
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
    const th_turns *e = h->e;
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
static void look_for_requests(th_repeat *repeat, const th_turns *e) {
    size_t requests = e->fresh_starts.count;
    if (requests <= TH_MIN_REPEATS || TH_MIN_REPEATS * requests > repeat->starts.count)
        return;
    memcpy(repeat->starts.items, e->fresh_starts.items, requests * sizeof(uint64_t));
    repeat->starts.count = requests;
    repeat->passes = 0;
    repeat->doubt = TH_DOUBT_NONE;
}

static void hear(const th_calls *calls, const th_walk_totals *all, th_repeat *repeat,
                 const th_turns *e) {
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
    th_turns *all = th_zeroed(count, sizeof *all);
    th_walk_totals found = th_gather_turns(calls, repeats, all, count);
    for (size_t i = 0; i < count; i++) {
        hear(calls, &found, &repeats[i], &all[i]);
        th_turns_release(&all[i]);
    }
    free(all);
}
