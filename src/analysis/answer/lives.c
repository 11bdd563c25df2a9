#include "analysis/answer/lives.h"

#include "analysis/model/walk.h"

/* A recording that states kinds also states phases. In any other file the frames come first. */
static th_phase phase_of(const th_trace *trace, const th_trace_block *block, uint32_t clues) {
    if (trace->has_kinds && block->phase)
        return block->phase;
    if (clues & TH_CLUE_BACKWARD)
        return TH_PHASE_BACKWARD;
    if (clues & TH_CLUE_FORWARD)
        return TH_PHASE_FORWARD;
    return clues & TH_CLUE_OPTIMIZER ? TH_PHASE_OPTIMIZER : block->phase;
}

static th_life life_at(const th_walk *walk, const th_clues *clues, uint64_t number) {
    const th_trace_block *block = &walk->block;
    uint32_t flags = clues->of_stack[block->stack].flags;
    return (th_life){.size = block->size,
                     .born = walk->position,
                     .died = TH_NEVER,
                     .number = number,
                     .stack = block->stack,
                     .clues = flags,
                     .kind = block->kind,
                     .phase = (uint8_t)phase_of(walk->trace, block, flags),
                     .is_inherited = walk->event.kind == TH_EVENT_INHERIT};
}

static int by_birth(const void *left, const void *right) {
    return TH_COMPARE(((const th_life *)left)->born, ((const th_life *)right)->born);
}

static void choose_span(th_lives *lives, const th_trace *trace) {
    uint64_t focus = trace->oom_count ? trace->last_oom_position : trace->peak_position;
    lives->last = trace->end_position;
    if (trace->source && trace->end_position > 2 * (uint64_t)TH_LIVES_REACH) {
        lives->is_partial = true;
        lives->first = focus - th_min(focus, TH_LIVES_REACH);
        lives->last = th_min(lives->last, focus + TH_LIVES_REACH);
    }
}

static void keep(th_lives *lives, th_life life) {
    life.is_inherited |= life.born < lives->first;
    if (life.died > lives->first)
        TH_APPEND(lives->all, life);
}

th_lives th_gather_lives(const th_trace *trace, const th_clues *clues) {
    th_lives lives = {.clues = clues->anywhere};
    TH_ARRAY(th_life) open = {0}; /* by block; `born` is 0 where there is none */
    uint64_t count = 0;
    choose_span(&lives, trace);
    th_walk walk = th_walk_start(trace, "Following blocks");
    while (walk.position < lives.last && th_walk_advance(&walk)) {
        size_t block = walk.event.block;
        if (th_event_allocates(walk.event.kind)) {
            while (open.count <= block)
                TH_APPEND(open, (th_life){0});
            open.items[block] = life_at(&walk, clues, count++);
        } else if (walk.event.kind == TH_EVENT_KIND && block < open.count) {
            open.items[block].kind = walk.held.items[block].block.kind;
        } else if (walk.event.kind == TH_EVENT_FREE && block < open.count) {
            open.items[block].died = walk.position;
            keep(&lives, open.items[block]);
            open.items[block].born = 0;
        } else if (walk.event.kind == TH_EVENT_OOM) {
            lives.failed = life_at(&walk, clues, count);
        }
    }
    th_walk_release(&walk);
    for (size_t i = 0; i < open.count; i++)
        if (open.items[i].born)
            keep(&lives, open.items[i]);
    free(open.items);
    th_sort(lives.all.items, lives.all.count, sizeof(th_life), by_birth);
    return lives;
}

size_t th_first_born_after(const th_lives *lives, uint64_t position) {
    size_t low = 0, high = lives->all.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (lives->all.items[middle].born > position)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static th_phase phase_in_order(const th_life *life) {
    return life->is_inherited ? TH_PHASE_UNKNOWN : life->phase;
}

bool th_next_pass(const th_lives *lives, th_pass *pass) {
    const th_life *all = lives->all.items;
    size_t at = pass->end;
    while (at < lives->all.count && !phase_in_order(&all[at]))
        at++;
    if (at == lives->all.count)
        return false;
    *pass = (th_pass){.begin = at, .phase = all[at].phase};
    for (; at < lives->all.count && (!all[at].phase || all[at].phase == pass->phase); at++)
        pass->last_birth = all[at].phase ? all[at].born : pass->last_birth;
    pass->end = at;
    pass->next_birth = at < lives->all.count ? all[at].born : TH_NEVER;
    return true;
}
