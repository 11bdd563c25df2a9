/* Calls that are visited equally often, over the same stretch, are the body of one loop. Of the
 * loops whose turns are whole iterations, one gives the steps. */
#include "analysis/answer/steps.h"

#include "analysis/answer/period.h"
#include "analysis/answer/repeats.h"
#include "analysis/model/walk.h"

enum { MAX_EXAMINED = 12 };

typedef TH_ARRAY(th_repeat) repeat_list;

static th_repeat repeat_of(const th_calls *calls, uint32_t number, th_fork fork) {
    const th_call_node *call = &calls->all.items[number], *parent = &calls->all.items[call->parent];
    uint8_t passes = call->is_entry || fork.rarest ? call->activities : 0;
    for (uint32_t i = call->first_child; i; i = calls->all.items[i].sibling)
        passes |= calls->all.items[i].is_entry ? calls->all.items[i].activities : 0;
    return (th_repeat){.call = number,
                       .fork = fork,
                       .passes = passes,
                       .visits = call->visits,
                       .first = call->first,
                       .last = call->last,
                       .allocs = parent->visits == call->visits ? 0 : call->allocs};
}

/* With marks, a call that runs in most steps is judged as part of them. Only one that comes in a
 * few bursts is a loop of its own. */
static bool is_worth_examining(const th_calls *calls, const th_call_node *call) {
    if (!calls->marks.count)
        return call->visits >= TH_MIN_REPEATS;
    return call->visits > TH_MIN_REPEATS * call->runs && call->last >= calls->marks.items[0] &&
           (call->runs == 1 || 2 * call->runs <= calls->marks.count);
}

static repeat_list list_recurring_calls(const th_calls *calls) {
    repeat_list found = {0};
    for (uint32_t i = 1; i < calls->all.count; i++) {
        const th_call_node *call = &calls->all.items[i];
        if (!th_call_is_outer(calls, i))
            continue;
        if (is_worth_examining(calls, call)) {
            TH_APPEND(found, repeat_of(calls, i, (th_fork){0}));
        } else if (call->is_entry && call->activities & TH_IN_MODEL && call->visits) {
            th_fork fork = th_find_fork(calls, i);
            const th_call_node *rarest = &calls->all.items[fork.rarest];
            if (rarest->visits > call->visits && is_worth_examining(calls, rarest))
                TH_APPEND(found, repeat_of(calls, fork.rarest, fork));
        }
    }
    return found;
}

static int by_visits_and_time(const void *left, const void *right) {
    const th_repeat *a = left, *b = right;
    if (a->visits != b->visits)
        return TH_COMPARE(a->visits, b->visits);
    return a->first != b->first ? TH_COMPARE(a->first, b->first) : TH_COMPARE(a->call, b->call);
}

/* Joins the calls that are visited equally often over one stretch. People often record just three
 * steps, which have three ends only if each is taken as late as can be, so such a loop goes by its
 * last call. */
static void join_bodies(repeat_list *list) {
    th_sort(list->items, list->count, sizeof(th_repeat), by_visits_and_time);
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        th_repeat next = list->items[i], *body = &list->items[count - (count > 0)];
        if (!count || body->visits != next.visits || next.first > body->last) {
            list->items[count++] = next;
            continue;
        }
        body->passes |= next.passes;
        body->allocs += next.allocs;
        body->fork = next.fork.rarest ? body->fork : next.fork;
        if (body->visits == TH_MIN_REPEATS && next.last > body->last)
            body->call = next.call;
        body->last = th_max(body->last, next.last);
    }
    list->count = count;
}

static uint64_t span_of(const th_repeat *repeat) {
    return (repeat->last - repeat->first) / (repeat->visits - 1) * repeat->visits;
}

/* A model that is called two or three times in a row is not in a loop of its own. */
static int rank_of(const th_repeat *repeat) {
    if (repeat->passes & TH_IN_OPTIMIZER)
        return 3;
    if (repeat->passes & TH_IN_BACKWARD)
        return 2;
    return repeat->passes & TH_IN_MODEL &&
           (repeat->turns_in_a_row == repeat->visits || repeat->turns_in_a_row > TH_MIN_REPEATS);
}

static int weightiest_first(const void *left, const void *right) {
    const th_repeat *a = left, *b = right;
    if (rank_of(a) != rank_of(b))
        return TH_COMPARE(rank_of(b), rank_of(a));
    return a->allocs != b->allocs ? TH_COMPARE(b->allocs, a->allocs) : by_visits_and_time(a, b);
}

static void count_turns_in_a_row(const th_calls *calls, repeat_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        th_repeat *inner = &list->items[i];
        uint64_t rounds = th_max(1, calls->all.items[inner->call].runs);
        for (const th_repeat *outer = list->items; outer < list->items + list->count; outer++) {
            uint64_t from = th_max(inner->first, outer->first);
            uint64_t to = th_min(inner->last, outer->last);
            if (2 * outer->visits <= inner->visits && to > from &&
                2 * (to - from) >= inner->last - inner->first)
                rounds = th_max(rounds, outer->visits);
        }
        inner->turns_in_a_row = inner->visits / rounds;
    }
}

static repeat_list find_repeats(const th_calls *calls) {
    repeat_list list = list_recurring_calls(calls);
    join_bodies(&list);
    for (size_t i = 0; i < list.count; i++)
        list.items[i].turns_in_a_row = list.items[i].visits;
    th_sort(list.items, list.count, sizeof(th_repeat), weightiest_first);
    list.count = th_min(list.count, MAX_EXAMINED);
    count_turns_in_a_row(calls, &list);
    th_sort(list.items, list.count, sizeof(th_repeat), weightiest_first);
    if (list.count || calls->marks.count || calls->all_activities & TH_IN_MODEL)
        return list;
    th_anchor anchor = th_find_period(calls->trace);
    if (anchor.is_set && (calls->of_stack[anchor.stack] || !calls->has_calls) &&
        !(calls->activities[anchor.stack] & TH_IN_ONE_PASS))
        TH_APPEND(list, ((th_repeat){.anchor = anchor}));
    return list;
}

/* Where no call says what a step is, the outermost loop is the safest. */
static const th_repeat *choose_steps(const repeat_list *list) {
    const th_repeat *best = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const th_repeat *next = &list->items[i];
        if (next->doubt)
            continue;
        if (!best || (!rank_of(best) && 2 * next->starts.count <= best->starts.count &&
                      5 * span_of(next) >= 3 * span_of(best)))
            best = next;
    }
    return best;
}

static th_loop keep_loop(th_trace *trace, const th_repeat *repeat) {
    size_t skipped = repeat->starts.count > TH_MIN_REPEATS, count = repeat->starts.count - skipped;
    uint64_t *ends = th_bump_take(&trace->names.bump, count * sizeof *ends);
    memcpy(ends, repeat->starts.items + skipped, count * sizeof *ends);
    return (th_loop){ends, count, repeat->anchor.stack, repeat->trains};
}

/* Whether the repeat comes in a few bursts between the steps or after them. One that comes wholly
 * before the first step only prepares them. */
static bool lies_outside(const th_repeat *repeat, const uint64_t *step_ends, size_t steps) {
    size_t runs = 0, step = 0;
    for (size_t i = 0; i < repeat->starts.count; i++) {
        size_t before = step;
        while (step < steps && step_ends[step] <= repeat->starts.items[i])
            step++;
        runs += !i || step != before;
    }
    return step && repeat->starts.count > TH_MIN_REPEATS * runs && (runs == 1 || 2 * runs <= steps);
}

/* Whether more is live at the trace's last allocation than at any before `allocation`. */
static bool ends_above(const th_trace *trace, uint64_t allocation) {
    uint64_t most_bytes = 0, most_blocks = 0;
    bool is_above = false;
    for (th_walk walk = th_walk_start(trace, "Finding steps"); th_walk_next(&walk);) {
        if (walk.event.kind != TH_EVENT_ALLOC)
            continue;
        if (walk.allocs < allocation) {
            most_bytes = th_max(most_bytes, walk.levels.requested);
            most_blocks = th_max(most_blocks, walk.live_blocks);
        }
        is_above = walk.levels.requested > most_bytes || walk.live_blocks > most_blocks;
    }
    return is_above;
}

static bool has_unjudged_tail(const th_trace *trace, th_loop steps) {
    const th_loops *loops = trace->loops;
    uint64_t last_end = 0, longest = 0;
    for (size_t i = 0; i < steps.count; i++) {
        /* The first step also builds the model. */
        longest = th_max(i > 1 ? longest : 0, steps.ends[i] - last_end);
        last_end = steps.ends[i];
    }
    /* The last turn of an inferred loop has no end. */
    uint64_t judged = last_end + (trace->anchor.is_set ? longest : 0);
    for (size_t i = 0; i < loops->other_count; i++)
        judged = th_max(judged, loops->others[i].ends[loops->others[i].count - 1]);
    return longest && trace->alloc_count > judged + longest && ends_above(trace, last_end);
}

static th_doubt find_doubt(const th_calls *calls, const repeat_list *list) {
    const th_repeat *busiest = NULL;
    for (size_t i = 0; i < list->count; i++)
        busiest = !busiest || list->items[i].allocs > busiest->allocs ? &list->items[i] : busiest;
    if (busiest && busiest->doubt != TH_DOUBT_LOADING)
        return busiest->doubt;
    for (size_t i = 1; i < calls->all.count; i++)
        if (calls->all.items[i].activities & TH_IN_MODEL &&
            calls->all.items[i].visits >= TH_MIN_REPEATS)
            return TH_DOUBT_LAYERS;
    return busiest || calls->all_activities & TH_IN_LOADING ? TH_DOUBT_LOADING : TH_DOUBT_NONE;
}

/* Hooks that update each weight as its gradient arrives mark a step for every one of them. */
static bool marks_each_weight(const th_calls *calls) {
    uint64_t passes = 0;
    bool updates_in_backward = false;
    for (size_t i = 1; i < calls->all.count; i++) {
        const th_call_node *call = &calls->all.items[i];
        bool is_backward = call->is_aside || call->activities & TH_IN_BACKWARD;
        updates_in_backward |= is_backward && call->activities & TH_IN_OPTIMIZER;
        passes += call->is_entry && call->activities & TH_IN_BACKWARD ? call->visits : 0;
    }
    return updates_in_backward && calls->marks.count > 2 * passes;
}

void th_infer_steps(th_trace *trace) {
    if (trace->loops)
        return;
    th_bump *bump = &trace->names.bump;
    th_calls calls = th_count_calls(trace);
    size_t stacks = trace->names.stacks.count + 1;
    th_loops *loops = th_bump_take(bump, sizeof *loops);
    *loops = (th_loops){.activities = memcpy(th_bump_take(bump, stacks), calls.activities, stacks),
                        .has_calls = calls.has_calls,
                        .ignores_marks = marks_each_weight(&calls)};
    trace->loops = loops;
    th_message error;
    if (loops->ignores_marks) {
        th_trace_measure(trace, &error);
        th_calls_release(&calls);
        calls = th_count_calls(trace);
    }
    repeat_list list = find_repeats(&calls);
    th_examine_repeats(&calls, list.items, list.count);
    const th_repeat *chosen = trace->step_count ? NULL : choose_steps(&list);
    th_loop steps = {.ends = calls.marks.items, .count = calls.marks.count};
    if (chosen) {
        steps = loops->steps = keep_loop(trace, chosen);
        trace->anchor = chosen->anchor;
        trace->anchor.is_set = true;
    } else if (!trace->step_count) {
        loops->doubt = find_doubt(&calls, &list);
    }
    for (size_t i = 0; i < list.count; i++) {
        const th_repeat *other = &list.items[i];
        if (!other->doubt && loops->other_count < TH_MAX_OTHER_LOOPS &&
            lies_outside(other, steps.ends, steps.count))
            loops->others[loops->other_count++] = keep_loop(trace, other);
        free(other->starts.items);
    }
    if (trace->anchor.is_set)
        th_trace_measure(trace, &error);
    loops->has_unjudged_tail = has_unjudged_tail(trace, steps);
    free(list.items);
    th_calls_release(&calls);
}
