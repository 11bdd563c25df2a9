/* Frames tell the phase. What lasts beyond a backward pass is a gradient, and the rest of that pass
 * is temporary. A weight, its gradient and its state have the same size, which tells
 * gradients in an unfinished pass, and blocks that are older than the history. */
#include "analysis/answer/guess.h"

enum { MOST_STATES_OF_A_WEIGHT = 3 };

typedef struct guesser {
    th_lives *lives;
    th_key_map weights;   /* how many blocks of each size may be weights */
    th_key_map built;     /* those of them that frames show to be */
    th_key_map gradients; /* the most of each size that were live at once */
    TH_ARRAY(th_life) live_gradients;
    bool has_seen_model, has_optimizer;
} guesser;

th_memory_kind th_kind_by_frames(uint32_t clues, th_phase phase) {
    if (clues & TH_CLUE_WORKSPACE)
        return TH_KIND_OTHER;
    if (clues & TH_CLUE_BUILDS_MODEL)
        return TH_KIND_WEIGHTS;
    if (clues & TH_CLUE_FORWARD || phase == TH_PHASE_FORWARD)
        return TH_KIND_ACTIVATIONS;
    if (clues & TH_CLUE_BACKWARD || phase == TH_PHASE_BACKWARD)
        return TH_KIND_TEMPORARIES;
    return clues & TH_CLUE_OPTIMIZER || phase ? TH_KIND_OPTIMIZER : TH_KIND_OTHER;
}

/* On a device, the backward pass runs in a thread that has no Python frames. */
static void find_backward_threads(th_lives *lives) {
    bool has_seen_forward = false;
    for (size_t i = 0; i < lives->all.count; i++) {
        th_life *life = &lives->all.items[i];
        has_seen_forward |= life->phase != TH_PHASE_UNKNOWN;
        if (has_seen_forward && !life->stack && !life->phase && !life->is_inherited)
            life->phase = TH_PHASE_BACKWARD;
    }
    if (has_seen_forward && !lives->failed.stack && !lives->failed.phase)
        lives->failed.phase = TH_PHASE_BACKWARD;
}

static bool is_unexplained(const th_life *life) {
    return life->kind == TH_KIND_OTHER && !(life->clues & TH_CLUE_WORKSPACE);
}

/* Weights that were put on the device by hand, or before the history, look like any other block. */
static void count_weights(guesser *g) {
    th_pass first = {0};
    size_t before = th_next_pass(g->lives, &first) ? first.begin : g->lives->all.count;
    for (size_t i = 0; i < g->lives->all.count; i++) {
        const th_life *life = &g->lives->all.items[i];
        bool lasts = life->died > first.last_birth;
        if (lasts && (life->kind == TH_KIND_WEIGHTS || (i < before && is_unexplained(life))))
            th_count_up(&g->weights, life->size);
        if (lasts && life->kind == TH_KIND_WEIGHTS)
            th_count_up(&g->built, life->size);
    }
    g->has_seen_model = g->built.count && !g->lives->all.items[0].is_inherited;
}

/* Forgets the gradients that are freed by `position`, and counts the others by size. */
static th_key_map count_live_gradients(guesser *g, uint64_t position) {
    th_key_map counts = {0};
    size_t kept = 0;
    for (size_t i = 0; i < g->live_gradients.count; i++) {
        const th_life *life = &g->live_gradients.items[i];
        if (life->died > position) {
            g->live_gradients.items[kept++] = *life;
            th_count_up(&counts, life->size);
        }
    }
    g->live_gradients.count = kept;
    return counts;
}

static void call_gradient(guesser *g, th_key_map *live, th_life *life) {
    life->kind = TH_KIND_GRADIENTS;
    TH_APPEND(g->live_gradients, *life);
    if (th_count_up(live, life->size) > th_count_of(&g->gradients, life->size))
        th_count_up(&g->gradients, life->size);
}

/* Whether a weight of this block's size still lacks a gradient. An input looks like a weight that
 * was made by hand, and the last temporaries of a backward pass have its size. So where the model's
 * making was seen, a block that is freed later can only match a weight that frames show. */
static bool has_weight_for(const guesser *g, const th_key_map *live, const th_life *life) {
    const th_key_map *weights =
        g->has_seen_model && life->died != TH_NEVER ? &g->built : &g->weights;
    return th_count_of(live, life->size) < th_count_of(weights, life->size);
}

static void find_gradients(guesser *g, const th_pass *pass) {
    th_key_map live = count_live_gradients(g, pass->last_birth);
    th_life *all = g->lives->all.items;
    /* Blocks that outlast the pass are matched to weights first, and the others in a second
     * round. */
    for (int round = 0; round < 2; round++)
        for (size_t i = pass->begin; i < pass->end; i++) {
            th_life *life = &all[i];
            bool outlasts = life->died >= pass->next_birth;
            if (life->kind != TH_KIND_TEMPORARIES || life->died <= pass->last_birth ||
                outlasts == (round == 1))
                continue;
            /* Sharded and flattened gradients have sizes of their own, but are cleared. */
            if (has_weight_for(g, &live, life) || (outlasts && life->died != TH_NEVER))
                call_gradient(g, &live, life);
            else if (outlasts && pass->next_birth != TH_NEVER)
                life->kind = TH_KIND_OTHER;
        }
    th_key_map_release(&live);
}

/* Gives the kind of a pass to the blocks within it whose frames show no phase: a loss that is
 * computed outside any module, a hook of the backward pass, or clipping. */
static void adopt_strays(const guesser *g, const th_pass *pass) {
    const th_lives *lives = g->lives;
    bool leads_to_backward =
        pass->end < lives->all.count && lives->all.items[pass->end].phase == TH_PHASE_BACKWARD;
    for (size_t i = pass->begin; i < pass->end; i++) {
        th_life *life = &lives->all.items[i];
        if (life->phase || !is_unexplained(life) || life->died == TH_NEVER)
            continue;
        bool is_within = life->born < pass->last_birth;
        if (pass->phase == TH_PHASE_FORWARD &&
            (leads_to_backward || (is_within && !th_count_of(&g->weights, life->size))))
            life->kind = TH_KIND_ACTIVATIONS;
        else if (pass->phase == TH_PHASE_BACKWARD && is_within)
            life->kind = TH_KIND_TEMPORARIES;
    }
}

/* What the first backward pass frees was saved for it, though no module may have made it. */
static void find_saved(th_lives *lives) {
    th_pass pass = {0};
    while (th_next_pass(lives, &pass) && pass.phase != TH_PHASE_BACKWARD)
        continue;
    for (size_t i = 0; i < pass.begin && pass.phase == TH_PHASE_BACKWARD; i++) {
        th_life *life = &lives->all.items[i];
        if (is_unexplained(life) && life->died > lives->all.items[pass.begin].born &&
            life->died < pass.last_birth)
            life->kind = TH_KIND_ACTIVATIONS;
    }
}

/* The frames of an inherited block are those of its allocation if it lasts, but may be those of its
 * free if not. So a free in zero_grad marks a gradient. */
static void place_inherited(guesser *g) {
    th_key_map live = {0};
    for (size_t i = 0; i < g->lives->all.count && g->lives->all.items[i].is_inherited; i++) {
        th_life *life = &g->lives->all.items[i];
        bool is_temporary = life->kind == TH_KIND_TEMPORARIES;
        if (life->clues & TH_CLUE_CLEARS_GRADIENTS ||
            (is_temporary && has_weight_for(g, &live, life)))
            call_gradient(g, &live, life);
        else if (is_temporary)
            life->kind = TH_KIND_OTHER;
    }
    th_key_map_release(&live);
}

static bool take_if_lacking(th_key_map *found, size_t wanted, uint64_t size) {
    if (th_count_of(found, size) >= wanted)
        return false;
    th_count_up(found, size);
    return true;
}

/* Each gradient has a weight. Further lasting blocks of its size are the optimizer's, if the
 * optimizer ran and was not seen to make its state. */
static void match_gradients(guesser *g) {
    th_key_map weights = {0}, states = {0}, made = {0};
    th_life *all = g->lives->all.items;
    uint64_t end = 0; /* of the work; the program may let go of everything after it */
    for (th_pass pass = {0}; th_next_pass(g->lives, &pass);)
        end = pass.last_birth;
    for (size_t i = 0; i < g->lives->all.count; i++)
        if (all[i].kind == TH_KIND_WEIGHTS && all[i].died > end)
            th_count_up(&weights, all[i].size);
        else if (all[i].kind == TH_KIND_OPTIMIZER && all[i].died == TH_NEVER)
            th_count_up(&made, all[i].size);
    th_pass first = {0};
    size_t before = th_next_pass(g->lives, &first) ? first.begin : g->lives->all.count;
    for (size_t i = 0; i < before; i++) {
        th_life *life = &all[i];
        size_t count = th_count_of(&g->gradients, life->size);
        if (!is_unexplained(life) || life->died < end)
            continue;
        if (take_if_lacking(&weights, count, life->size))
            life->kind = TH_KIND_WEIGHTS;
        else if (g->has_optimizer && life->is_inherited && !th_count_of(&made, life->size) &&
                 take_if_lacking(&states, MOST_STATES_OF_A_WEIGHT * count, life->size))
            life->kind = TH_KIND_OPTIMIZER;
    }
    th_key_map_release(&weights);
    th_key_map_release(&states);
    th_key_map_release(&made);
}

void th_guess_kinds(th_lives *lives, const th_trace *trace) {
    guesser g = {.lives = lives};
    /* A profiler's trace marks the backward pass, and what lies outside any span is not of it. */
    if (trace->has_stacks && trace->format != TH_FORMAT_PROFILER)
        find_backward_threads(lives);
    for (size_t i = 0; i < lives->all.count; i++) {
        th_life *life = &lives->all.items[i];
        life->kind = (uint8_t)th_kind_by_frames(life->clues, life->phase);
    }
    count_weights(&g);
    place_inherited(&g);
    find_saved(lives);
    for (th_pass pass = {0}; th_next_pass(lives, &pass);) {
        adopt_strays(&g, &pass);
        if (pass.phase == TH_PHASE_BACKWARD)
            find_gradients(&g, &pass);
        g.has_optimizer |= pass.phase == TH_PHASE_OPTIMIZER;
    }
    match_gradients(&g);
    th_key_map_release(&g.weights);
    th_key_map_release(&g.built);
    th_key_map_release(&g.gradients);
    free(g.live_gradients.items);
}
