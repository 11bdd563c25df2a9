#include "analysis/answer/calls.h"

#include "analysis/model/walk.h"

#include <fnmatch.h>

/* A `?` in a path stands for either kind of slash. */
static const struct {
    const char *file, *function;
    uint8_t activities;
} SIGNS[] = {
    {"*", "forward", TH_IN_MODEL},
    {"*torch?nn?modules?*", "forward", TH_IN_MODEL | TH_IN_MODULE},
    {"*torch?nn?modules?*", "*_call_impl", TH_IN_MODEL | TH_IN_MODULE},
    {"*torch?nn?functional.py", "embedding", TH_IN_EMBEDDING},
    {"*torch?_tensor.py", "backward", TH_IN_BACKWARD},
    {"*torch?autograd?__init__.py", "backward", TH_IN_BACKWARD},
    {"*torch?autograd?__init__.py", "grad", TH_IN_BACKWARD},
    {"*torch?optim?optimizer.py", "wrapper", TH_IN_OPTIMIZER},
    {"*torch?nn?modules?*", "__init__", TH_IN_LOADING},
    {"*torch?nn?modules?*", "_apply", TH_IN_LOADING},
    {"*torch?serialization.py", "*load", TH_IN_LOADING},
    {"*copy.py", "deepcopy", TH_IN_LOADING},
    {"*", "from_pretrained", TH_IN_LOADING},
    {"*", "*load_*state_dict*", TH_IN_LOADING},
    {"*", "*load_model*", TH_IN_LOADING},
    {"*", "*load_weights*", TH_IN_LOADING},
    {"*", "*load_checkpoint*", TH_IN_LOADING},
    {"*", "*generate", TH_IN_GENERATION},
    {"*", "generate*", TH_IN_GENERATION},
    {"*", "*decode", TH_IN_GENERATION},
    {"*", "decode*", TH_IN_GENERATION},
    {"*", "sample*", TH_IN_GENERATION},
    {"*", "*sample", TH_IN_GENERATION},
    {"*", "*beam_search", TH_IN_GENERATION},
    {"*", "__init__", TH_IN_SUBTASK},
    {"*torch?distributed?pipelin*", "*", TH_IN_SUBTASK},
};

static bool frame_matches(const th_trace_names *names, uint32_t number, const char *file,
                          const char *function) {
    th_trace_frame frame = names->frames.items[number];
    const char *name = th_names_text(names, frame.function), *dot = strrchr(name, '.');
    return fnmatch(function, dot ? dot + 1 : name, 0) == 0 &&
           fnmatch(file, th_names_text(names, frame.file), 0) == 0;
}

typedef struct frame_facts {
    uint8_t activities;
    bool is_python, is_constructor, is_closure, is_callback;
} frame_facts;

static frame_facts read_frame(const th_trace_names *names, uint32_t frame) {
    frame_facts facts = {.is_python = frame_matches(names, frame, "*.py", "*") ||
                                      frame_matches(names, frame, "*.ipynb", "*") ||
                                      frame_matches(names, frame, "<*", "*")};
    if (!facts.is_python) {
        facts.is_callback = frame_matches(names, frame, "*", "torch::autograd::[Eg]*");
        return facts;
    }
    for (size_t i = 0; i < TH_COUNT(SIGNS); i++)
        if (frame_matches(names, frame, SIGNS[i].file, SIGNS[i].function))
            facts.activities |= SIGNS[i].activities;
    facts.is_constructor = frame_matches(names, frame, "*", "__init__");
    if (frame_matches(names, frame, "*multiprocessing?*", "__init__"))
        facts.activities = 0;
    facts.is_closure = frame_matches(names, frame, "*", "*closure*");
    /* Autograd's threads enter Python in hooks and recomputations, which come once a layer. */
    facts.is_callback = frame_matches(names, frame, "*", "*backward*") ||
                        frame_matches(names, frame, "*", "*hook*") ||
                        frame_matches(names, frame, "*torch?autograd?*", "*") ||
                        frame_matches(names, frame, "*torch?utils?*", "*") ||
                        frame_matches(names, frame, "*torch?nn?*", "*");
    return facts;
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
static uint32_t call_within(th_calls *calls, th_key_map *known, uint32_t parent, uint32_t frame,
                            frame_facts facts) {
    th_trace_frame names = calls->trace->names.frames.items[frame];
    bool is_in_python = calls->all.items[parent].is_python;
    if (calls->all.items[parent].depth > TH_MAX_STACK_DEPTH ||
        (!facts.is_python && (is_in_python || !names.file)))
        return parent;
    parent = facts.is_python == is_in_python ? parent : 0;
    th_call_node outer = calls->all.items[parent];
    /* An optimizer's closure is the body of the training loop. */
    if (facts.is_closure || facts.activities & (TH_IN_MODEL | TH_IN_BACKWARD))
        outer.activities &= (uint8_t)~TH_IN_OPTIMIZER;
    th_call_node call = {.parent = parent,
                         .frame = frame,
                         .activities = outer.activities | facts.activities,
                         .is_python = facts.is_python,
                         .is_aside =
                             outer.is_aside || (facts.is_callback && (!parent || !is_in_python))};
    if (!parent || (facts.activities & TH_IN_ONE_PASS && !(outer.activities & TH_IN_ONE_PASS))) {
        th_call_node entry = call;
        entry.is_entry = true;
        call.parent = add_call(calls, known, names.function, entry);
    }
    return add_call(calls, known, frame, call);
}

/* Some programs do all their work within a constructor. */
static void open_constructors_that_work(const th_trace_names *names, frame_facts *facts) {
    bool *works = th_zeroed(names->stacks.count + 1, sizeof *works);
    for (uint32_t stack = (uint32_t)names->stacks.count; stack; stack--) {
        th_stack top = th_names_stack(names, stack);
        frame_facts *frame = &facts[top.frame];
        if (works[stack] && frame->is_constructor)
            frame->activities = 0;
        works[top.callers] |= works[stack] || frame->activities & (TH_IN_MODEL | TH_IN_BACKWARD);
    }
    free(works);
}

static void build_tree(th_calls *calls) {
    const th_trace_names *names = &calls->trace->names;
    frame_facts *facts = th_zeroed(names->frames.count, sizeof *facts);
    bool has_python = false, has_operators = false;
    for (uint32_t frame = 0; frame < names->frames.count; frame++) {
        facts[frame] = read_frame(names, frame);
        has_python |= facts[frame].is_python;
        has_operators |= frame_matches(names, frame, "*", "at::*");
        calls->has_recurrence |= frame_matches(names, frame, "*torch?nn?modules?rnn.py", "forward");
    }
    open_constructors_that_work(names, facts);
    th_key_map known = {0};
    TH_APPEND(calls->all, (th_call_node){0});
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        th_stack top = th_names_stack(names, stack);
        calls->of_stack[stack] =
            call_within(calls, &known, calls->of_stack[top.callers], top.frame, facts[top.frame]);
    }
    bool *in_engine = th_zeroed(names->stacks.count + 1, sizeof *in_engine); /* autograd's */
    for (uint32_t stack = 1; stack <= names->stacks.count; stack++) {
        const th_call_node *call = &calls->all.items[calls->of_stack[stack]];
        th_stack top = th_names_stack(names, stack);
        in_engine[stack] =
            in_engine[top.callers] || (facts[top.frame].is_callback && !facts[top.frame].is_python);
        calls->activities[stack] = call->activities | (in_engine[stack] ? TH_IN_BACKWARD : 0);
        /* PyTorch's native frames alone do not show where a model or its layers begin. */
        if (call->is_aside || call->is_python != has_python || (has_operators && !has_python))
            calls->of_stack[stack] = 0;
    }
    free(in_engine);
    th_key_map_release(&known);
    free(facts);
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
    const th_trace_names *names = &calls->trace->names;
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
            fork.is_sequence = sequences == 1 && forwards <= 1 &&
                               frame_matches(names, frame, "*torch?nn?modules?*", "*");
            return fork;
        }
        sequences += frame_matches(names, frame, "*torch?nn?modules?container.py", "*");
        forwards += frame_matches(names, frame, "*", "forward") &&
                    !frame_matches(names, frame, "*torch?nn?*", "*");
        at = fork.rarest;
    }
}

void th_calls_release(th_calls *calls) {
    free(calls->all.items);
    free(calls->of_stack);
    free(calls->activities);
    free(calls->marks.items);
}
