#include "analysis/answer/repeats.h"

#include "analysis/answer/turns.h"

enum {
    MOST_MICRO_BATCHES = 16,
    MOST_PILED_PASSES = 8, /* forward passes that one backward pass follows */

    MOST_WEIGHTS_ALIKE_IN_A_LAYER = 16, /* with their gradients and optimizer state */
    LEAST_SWING_OF_A_STEP = 16,         /* blocks that it holds at its height, and then frees */
    LONGEST_SEQUENCE = 16,
    ALLOCS_AFTER_DEATH = 16
};

/* The facts about one repeat that its judgement rests on. */
typedef struct assessment {
    const th_calls *calls;
    const th_walk_totals *totals;
    const th_turns *e;
    th_repeat *repeat;
    uint64_t turns; /* that were finished */
    bool has_died, keeps_much, embeds;
    bool began_earlier; /* it was under way when the history began */
} assessment;

static bool is_usual(const assessment *a, uint64_t turns) {
    return 2 * turns > a->turns;
}

/* How often a turn visits the busiest call, of those in an activity, or with 0 of the outer ones.
 */
static uint64_t visits_per_turn(const assessment *a, uint8_t activity) {
    const th_repeat *repeat = a->repeat;
    uint64_t first = repeat->starts.items[0], last = repeat->starts.items[a->turns], most = 0;
    uint64_t slack = 2 * (last - first) / a->turns;
    for (uint32_t i = 1; i < a->calls->all.count; i++) {
        const th_call_node *call = &a->calls->all.items[i];
        bool counts = activity ? call->activities & activity : th_call_is_outer(a->calls, i);
        if (counts && call->first + slack >= first && call->first < last && call->last > first)
            most = th_max(most, call->visits);
    }
    return (most + a->turns / 2) / (a->turns + 1);
}

static bool goes_through_all_layers(const assessment *a) {
    uint64_t layers = visits_per_turn(a, TH_IN_MODEL);
    return layers >= TH_MIN_REPEATS &&
           a->e->weights_alike <= MOST_WEIGHTS_ALIKE_IN_A_LAYER * layers;
}

/* A step makes and frees a gradient or an activation for most weights, and a layer only for a few.
 * So the number of live blocks swings widely within a step. */
static bool swings_like_a_step(const assessment *a) {
    uint64_t swing = a->e->swing / a->turns;
    return swing >= th_max(LEAST_SWING_OF_A_STEP, a->e->weights_alike) &&
           8 * swing >= a->e->weights;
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

/* Where nothing recurs but the inside of a model, that is either called again and again or goes
 * over its layers once. True for the former. */
static bool model_is_called_again(const assessment *a) {
    th_repeat *repeat = a->repeat;
    th_fork fork = repeat->fork;
    if (a->embeds || (fork.is_own_forward && fork.branches >= 3 && goes_through_all_layers(a)))
        return true;
    if (!a->e->weights)
        return false;
    if (!fork.is_sequence)
        return fork.is_own_forward && !a->e->weights_alike && !a->has_died;
    size_t length = find_pass_length(repeat), passes = 0;
    if (!length || a->e->weights_alike > length)
        return false;
    for (size_t i = 0; i < repeat->starts.count; i += length)
        repeat->starts.items[passes++] = repeat->starts.items[i];
    repeat->starts.count = passes;
    return true;
}

/* A loop over layers also calls several modules in a turn. It differs from a loop over steps in
 * that each turn has weights of its own. */
static bool has_weights_for_each_turn(const assessment *a) {
    uint64_t turns = a->repeat->turns_in_a_row, alike = a->e->weights_alike;
    return !a->calls->marks.count && turns > MOST_WEIGHTS_ALIKE_IN_A_LAYER / 4 &&
           alike >= turns * visits_per_turn(a, TH_IN_MODEL) &&
           (a->has_died || a->began_earlier || alike % turns == 0);
}

/* Whether a loop that the program runs itself, outside any model, may go over layers. */
static bool may_be_layers(const assessment *a) {
    const th_turns *e = a->e;
    const th_repeat *repeat = a->repeat;
    if (a->embeds || (!repeat->calls_model && swings_like_a_step(a)))
        return false;
    if (goes_through_all_layers(a))
        return has_weights_for_each_turn(a);
    bool is_given_back = a->calls->last_level < e->first_level + (e->level - e->first_level) / 2;
    if (a->keeps_much && is_given_back)
        return true;
    /* Without stacks, a part of a pass looks like any other loop. */
    if (!a->calls->has_calls &&
        (a->keeps_much || a->has_died || a->totals->inherited_frees >= TH_MIN_REPEATS))
        return true;
    uint64_t turns = th_max(TH_MIN_REPEATS, repeat->call ? repeat->turns_in_a_row : a->turns);
    bool may_be_cut = a->has_died || a->began_earlier || !repeat->call;
    return e->weights_alike >= turns && (may_be_cut || e->weights_alike % turns == 0);
}

static bool is_loading(const assessment *a) {
    const th_turns *e = a->e;
    const uint64_t *starts = a->repeat->starts.items;
    if (a->repeat->calls_model)
        return !a->embeds && is_usual(a, e->with_loading) && a->keeps_much &&
               !goes_through_all_layers(a);
    bool frees_little = 10 * (e->frees - e->first_frees) < starts[a->turns] - starts[0];
    bool is_uneven = 8 * e->smaller_gains > a->turns;
    if (is_usual(a, e->with_loading) || frees_little ||
        (a->has_died && a->keeps_much && a->turns < MOST_MICRO_BATCHES))
        return true;
    /* Beside a model, a loop that never calls it prepares its weights or its data, or copies them.
     */
    if (a->calls->all_activities & TH_IN_MODEL)
        return !a->calls->marks.count || is_uneven || e->smaller_gains > 1;
    return is_uneven && e->blocks > e->first_blocks + a->turns / 2 &&
           (a->keeps_much || !a->calls->has_calls) && !swings_like_a_step(a);
}

/* Recognises decoding in which little gets larger: with a window, a static cache or a list as
 * cache. */
static bool decodes(const assessment *a) {
    const th_turns *e = a->e;
    if (!a->embeds || visits_per_turn(a, TH_IN_EMBEDDING) > 2)
        return false;
    return th_text_grows(&e->shapes) || (is_usual(a, e->with_few_positions) &&
                                         (a->began_earlier || e->prompt >= 2 * e->last_embedded ||
                                          th_something_grows(&e->shapes)));
}

static bool is_tokens(const assessment *a) {
    return (!a->e->outside_generation && visits_per_turn(a, 0) < 2) ||
           th_sequence_grows(&a->e->shapes) || decodes(a);
}

/* Whether the turns are backward passes that lead up to one of the trace's few updates. */
static bool accumulates_gradients(const assessment *a) {
    const th_repeat *repeat = a->repeat;
    if (repeat->passes & TH_IN_OPTIMIZER)
        return false;
    if (!repeat->calls_model && a->calls->all_activities & TH_IN_MODEL)
        return true;
    if (a->calls->marks.count)
        return a->turns < MOST_MICRO_BATCHES ||
               a->calls->marks.items[a->calls->marks.count - 1] > repeat->last;
    size_t before = 0;
    while (before <= a->turns && repeat->starts.items[before] < a->totals->first_update)
        before++;
    return before >= 2 && TH_MIN_REPEATS * before > a->turns + 1;
}

/* Whether the turns are forward passes that pile up for one backward pass, which either comes later
 * or was never reached. */
static bool awaits_backward(const assessment *a) {
    /* A recurrence keeps little more than its state for each of its many time steps. */
    if (!(a->keeps_much || a->calls->has_recurrence) || a->calls->marks.count >= 2)
        return false;
    uint64_t backward = a->totals->last_backward;
    bool may_be_one_step = a->turns < MOST_PILED_PASSES || a->calls->has_recurrence;
    return backward > a->repeat->last ||
           (a->has_died && may_be_one_step && (!backward || a->calls->marks.count));
}

static th_doubt judge(const assessment *a) {
    const th_repeat *repeat = a->repeat;
    if (repeat->trains)
        return accumulates_gradients(a) ? TH_DOUBT_MICRO_BATCHES : TH_DOUBT_NONE;
    if (repeat->fork.rarest && !model_is_called_again(a))
        return TH_DOUBT_LAYERS;
    if (is_loading(a))
        return TH_DOUBT_LOADING;
    if (!repeat->fork.rarest && may_be_layers(a))
        return TH_DOUBT_LAYERS;
    if (is_tokens(a))
        return TH_DOUBT_TOKENS;
    return repeat->calls_model && awaits_backward(a) ? TH_DOUBT_PILED_PASSES : TH_DOUBT_NONE;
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

static void assess(const th_calls *calls, const th_walk_totals *all, th_repeat *repeat,
                   const th_turns *e) {
    const th_trace *trace = calls->trace;
    if (repeat->starts.count < TH_MIN_REPEATS) {
        repeat->doubt = TH_DOUBT_LAYERS;
        return;
    }
    assessment a = {calls, all, e, repeat, .turns = repeat->starts.count - 1};
    a.has_died = trace->oom_count && trace->allocs_after_oom < ALLOCS_AFTER_DEATH;
    /* Blocks are counted too, since a large workspace in each call can hide the bytes that are
     * kept. */
    uint64_t allocs = repeat->starts.items[a.turns] - repeat->starts.items[0];
    a.keeps_much = e->level > e->first_level + e->allocated_bytes / 4 ||
                   e->blocks > e->first_blocks + allocs / 3;
    a.began_earlier = (all->inherited_frees || all->inherits_from_a_loop) &&
                      repeat->starts.items[0] <= allocs / a.turns + 1;
    a.embeds = is_usual(&a, e->with_embedding);
    repeat->trains = is_usual(&a, e->with_training);
    repeat->calls_model = is_usual(&a, e->with_model);
    repeat->doubt = judge(&a);
    if (repeat->doubt == TH_DOUBT_TOKENS && repeat->turns_in_a_row == repeat->visits)
        look_for_requests(repeat, e);
}

void th_examine_repeats(th_calls *calls, th_repeat *repeats, size_t count) {
    if (!count)
        return;
    th_turns *all = th_zeroed(count, sizeof *all);
    th_walk_totals found = th_gather_turns(calls, repeats, all, count);
    for (size_t i = 0; i < count; i++) {
        assess(calls, &found, &repeats[i], &all[i]);
        th_turns_release(&all[i]);
    }
    free(all);
}
