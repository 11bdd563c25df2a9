#include "analysis/answer/calls.h"

#include "analysis/model/walk.h"

static bool has_trait(const th_calls *calls, uint32_t frame, uint16_t traits) {
    return calls->signs[frame].traits & traits;
}

static uint32_t add_call(th_calls *calls, th_key_map *known, uint32_t name, th_call_node call) {
    uint64_t key = (uint64_t)call.parent << 33 | (uint64_t)call.is_entry << 32 | name;
    size_t number = th_key_map_get(known, key);
    if (number != TH_NOWHERE)
        return (uint32_t)number;
    th_key_map_set(known, key, number = calls->all.count);
    th_call_node *parent = &calls->all.items[call.parent];
    call.depth = parent->depth + 1;
    call.thread = call.parent ? parent->thread : (uint32_t)number;
    call.sibling = parent->first_child;
    parent->first_child = (uint32_t)number;
    TH_APPEND(calls->all, call);
    return (uint32_t)number;
}

/* Native frames count only where there is no Python, since they vary within one line of it. */
static uint32_t call_within(th_calls *calls, th_key_map *known, uint32_t parent, uint32_t frame) {
    uint8_t activities = calls->signs[frame].activities;
    bool is_python = has_trait(calls, frame, TH_TRAIT_PYTHON);
    bool is_callback = has_trait(calls, frame, is_python ? TH_TRAIT_CALLBACK : TH_TRAIT_ENGINE);
    th_trace_frame names = calls->trace->names.frames.items[frame];
    bool is_in_python = calls->all.items[parent].is_python;
    if (calls->all.items[parent].depth > TH_MAX_STACK_DEPTH ||
        (!is_python && (is_in_python || !names.file)))
        return parent;
    parent = is_python == is_in_python ? parent : 0;
    th_call_node outer = calls->all.items[parent];
    /* An optimizer's closure is the body of the training loop. */
    if (has_trait(calls, frame, TH_TRAIT_CLOSURE) || activities & (TH_IN_MODEL | TH_IN_BACKWARD))
        outer.activities &= (uint8_t)~TH_IN_OPTIMIZER;
    th_call_node call = {.parent = parent,
                         .frame = frame,
                         .activities = outer.activities | activities,
                         .is_python = is_python,
                         .is_aside = outer.is_aside || (is_callback && (!parent || !is_in_python))};
    if (!parent || (activities & TH_IN_ONE_PASS && !(outer.activities & TH_IN_ONE_PASS))) {
        th_call_node entry = call;
        entry.is_entry = true;
        call.parent = add_call(calls, known, names.function, entry);
    }
    return add_call(calls, known, frame, call);
}

/* Some programs do all their work within a constructor. One that runs a model loses its activities,
 * so that the loops in it can be steps. */
static void open_constructors_that_work(const th_trace_names *names, th_signs *signs) {
    bool *works = th_zeroed(names->stacks.count + 1, sizeof *works);
    for (uint32_t stack = (uint32_t)names->stacks.count; stack; stack--) {
        th_stack top = th_names_stack(names, stack);
        th_signs *frame = &signs[top.frame];
        if (works[stack] && frame->traits & TH_TRAIT_CONSTRUCTOR)
            frame->activities = 0;
        works[top.callers] |= works[stack] || frame->activities & (TH_IN_MODEL | TH_IN_BACKWARD);
    }
    free(works);
}

static void build_tree(th_calls *calls) {
    const th_trace_names *names = &calls->trace->names;
    uint16_t anywhere = 0;
    for (size_t frame = 0; frame < names->frames.count; frame++)
        anywhere |= calls->signs[frame].traits;
    bool has_python = anywhere & TH_TRAIT_PYTHON, has_operators = anywhere & TH_TRAIT_OPERATOR;
    calls->has_recurrence = anywhere & TH_TRAIT_RECURRENT;
    open_constructors_that_work(names, calls->signs);
    th_key_map known = {0};
    TH_APPEND(calls->all, (th_call_node){0});
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        th_stack top = th_names_stack(names, stack);
        calls->of_stack[stack] =
            call_within(calls, &known, calls->of_stack[top.callers], top.frame);
    }
    bool *in_engine =
        th_zeroed(names->stacks.count + 1, sizeof *in_engine); /* within autograd's engine */
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        const th_call_node *call = &calls->all.items[calls->of_stack[stack]];
        th_stack top = th_names_stack(names, stack);
        in_engine[stack] = in_engine[top.callers] || has_trait(calls, top.frame, TH_TRAIT_ENGINE);
        calls->activities[stack] = call->activities | (in_engine[stack] ? TH_IN_BACKWARD : 0);
        /* PyTorch's native frames alone do not show where a model or its layers begin. */
        if (call->is_aside || call->is_python != has_python || (has_operators && !has_python))
            calls->of_stack[stack] = 0;
    }
    free(in_engine);
    th_key_map_release(&known);
}

void th_calls_follow(th_calls *calls, uint32_t stack, uint64_t allocation) {
    th_call_node *all = calls->all.items;
    for (size_t i = 0; allocation == 1 && i < calls->all.count; i++)
        all[i].entered = all[i].current = 0;
    uint32_t now = calls->of_stack[stack], before = all[all[now].thread].current;
    all[all[now].thread].current = now;
    while (now != before) {
        if (all[before].depth > all[now].depth) {
            before = all[before].parent;
        } else {
            all[now].entered = allocation;
            now = all[now].parent;
        }
    }
}

static void count_allocation(th_calls *calls, const th_walk *walk) {
    th_call_node *all = calls->all.items;
    uint32_t innermost = calls->of_stack[walk->block.stack];
    th_calls_follow(calls, walk->block.stack, walk->allocs);
    calls->all_activities |= all[innermost].activities;
    calls->has_calls |= innermost != 0;
    all[innermost].own_allocs++;
    for (th_call_node *call = &all[innermost]; call->entered == walk->allocs;
         call = &all[call->parent]) {
        if (!call->visits++)
            call->first = walk->allocs;
        call->last = walk->allocs;
        call->runs += call->latest_run != walk->steps_done + 1;
        call->latest_run = walk->steps_done + 1;
    }
}

th_calls th_count_calls(const th_trace *trace) {
    th_calls calls = {.trace = trace,
                      .signs = th_read_signs(&trace->names),
                      .of_stack = th_zeroed(trace->names.stacks.count + 1, sizeof(uint32_t)),
                      .activities = th_zeroed(trace->names.stacks.count + 1, 1)};
    build_tree(&calls);
    for (th_walk walk = th_walk_start(trace, "Finding loops"); th_walk_next(&walk);) {
        if (walk.event.kind == TH_EVENT_STEP)
            TH_APPEND(calls.marks, walk.allocs + 1);
        if (walk.event.kind != TH_EVENT_ALLOC)
            continue;
        count_allocation(&calls, &walk);
        calls.last_level = walk.levels.requested;
    }
    for (size_t i = calls.all.count; i-- > 1;) {
        th_call_node *call = &calls.all.items[i];
        call->allocs += call->own_allocs;
        calls.all.items[call->parent].allocs += call->allocs;
    }
    return calls;
}

bool th_call_is_outer(const th_calls *calls, uint32_t number) {
    const th_call_node *call = &calls->all.items[number];
    return call->is_entry || !(call->activities & TH_IN_ONE_PASS);
}

th_fork th_find_fork(const th_calls *calls, uint32_t entry) {
    const th_call_node *all = calls->all.items;
    size_t forwards = 0, sequences = 0;
    for (uint32_t at = entry;;) {
        th_fork fork = {0};
        for (uint32_t child = all[at].first_child; child; child = all[child].sibling) {
            fork.branches++;
            if (!fork.rarest || all[child].visits < all[fork.rarest].visits)
                fork.rarest = child;
        }
        if (!fork.branches || all[at].own_allocs)
            return (th_fork){0};
        uint32_t frame = all[fork.rarest].frame;
        if (fork.branches > 1) {
            fork.is_own_forward = !forwards && !sequences;
            fork.is_sequence =
                sequences == 1 && forwards <= 1 && has_trait(calls, frame, TH_TRAIT_TORCH_MODULE);
            return fork;
        }
        sequences += has_trait(calls, frame, TH_TRAIT_CONTAINER);
        forwards += has_trait(calls, frame, TH_TRAIT_FORWARD) &&
                    !has_trait(calls, frame, TH_TRAIT_TORCH_NN);
        at = fork.rarest;
    }
}

void th_calls_release(th_calls *calls) {
    free(calls->signs);
    free(calls->all.items);
    free(calls->of_stack);
    free(calls->activities);
    free(calls->marks.items);
}
