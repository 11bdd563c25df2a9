#include "analysis/answer/kinds.h"

#include "analysis/answer/frame_names.h"
#include "analysis/answer/guess.h"
#include "analysis/model/walk.h"

const char *th_kind_name(th_memory_kind kind) {
    static const char *const names[TH_KIND_COUNT] = {
        "other", "weights", "gradients", "optimizer", "activations", "temporaries", "other"};
    return names[kind];
}

typedef struct label {
    uint64_t number;
    uint8_t kind;
} label;

/* A source that labels the blocks which the trace's own source gives. */
typedef struct labeller {
    th_source base, *inner;
    th_clues clues;
    TH_ARRAY(label) labels;
    th_key_map kind_of_like; /* for blocks that were not followed: from a stack and a size */
    uint64_t blocks_met;
    size_t next_label;
} labeller;

static uint64_t likeness(uint32_t stack, uint64_t size) {
    const uint64_t parts[] = {stack, size};
    return th_hash_bytes(parts, sizeof parts);
}

static th_memory_kind next_kind(labeller *l, const th_trace_block *block) {
    uint64_t number = l->blocks_met++;
    if (l->next_label < l->labels.count && l->labels.items[l->next_label].number == number)
        return l->labels.items[l->next_label++].kind;
    size_t kind = th_key_map_get(&l->kind_of_like, likeness(block->stack, block->size));
    return kind != TH_NOWHERE ? (th_memory_kind)kind
                              : th_kind_by_frames(l->clues.of_stack[block->stack].flags, 0);
}

static void label_block(labeller *l, th_trace_block *block) {
    block->kind = (uint8_t)next_kind(l, block);
    if (!block->module)
        block->module = l->clues.of_stack[block->stack].module_file;
}

static void rewind_labeller(th_source *source) {
    labeller *l = (labeller *)source;
    l->blocks_met = l->next_label = 0;
    l->inner->rewind(l->inner);
}

static bool next_labelled(th_source *source, th_trace_event *event, th_trace_block *block) {
    labeller *l = (labeller *)source;
    if (!l->inner->next(l->inner, event, block))
        return false;
    if (th_event_allocates(event->kind))
        label_block(l, block);
    return true;
}

static void close_labeller(th_source *source) {
    labeller *l = (labeller *)source;
    if (l->inner)
        l->inner->close(l->inner);
    free(l->clues.of_stack);
    free(l->labels.items);
    th_key_map_release(&l->kind_of_like);
    free(l);
}

/* Frames do not name a module, so it goes by the file of its class. */
static void name_modules(th_trace_names *names, th_clues *clues) {
    for (size_t stack = 1; stack <= names->stacks.count; stack++) {
        uint32_t *file = &clues->of_stack[stack].module_file;
        if (*file)
            *file = th_names_add_text(names,
                                      th_slice_of(th_short_path(th_names_text(names, *file)).text));
    }
}

/* Takes over the clues. */
static void label_trace(th_trace *trace, const th_lives *lives, th_clues clues) {
    labeller *l = th_zeroed(1, sizeof *l);
    *l = (labeller){
        .base = {.rewind = rewind_labeller, .next = next_labelled, .close = close_labeller},
        .inner = trace->source,
        .clues = clues};
    name_modules(&trace->names, &l->clues);
    for (size_t i = 0; i < lives->all.count; i++) {
        const th_life *life = &lives->all.items[i];
        TH_APPEND(l->labels, ((label){life->number, life->kind}));
        if (lives->is_partial)
            th_key_map_set(&l->kind_of_like, likeness(life->stack, life->size), life->kind);
    }
    if (trace->source) {
        trace->source = &l->base;
        return;
    }
    for (size_t i = 0; i < trace->events.count; i++)
        if (th_event_allocates(trace->events.items[i].kind))
            label_block(l, &trace->blocks.items[trace->events.items[i].block]);
    close_labeller(&l->base);
}

static bool states_phases(const th_trace *trace) {
    for (size_t i = 0; i < trace->blocks.count; i++)
        if (trace->blocks.items[i].phase)
            return true;
    return false;
}

static bool tells_anything(const th_lives *lives) {
    for (size_t i = 0; i < lives->all.count; i++)
        if (lives->all.items[i].kind != TH_KIND_OTHER)
            return true;
    return false;
}

th_kinds_origin th_infer_kinds(th_trace *trace, th_lives *lives) {
    th_clues clues = th_find_clues(&trace->names);
    bool is_pytorch = trace->has_kinds || trace->format == TH_FORMAT_SNAPSHOT ||
                      clues.anywhere & TH_CLUE_TORCH || states_phases(trace);
    *lives = is_pytorch && !trace->lacks_blocks ? th_gather_lives(trace, &clues) : (th_lives){0};
    if (!trace->has_kinds) {
        th_guess_kinds(lives, trace);
        if (tells_anything(lives)) {
            label_trace(trace, lives, clues);
            return TH_KINDS_INFERRED;
        }
        TH_DISCARD(lives->all);
    }
    free(clues.of_stack);
    return trace->has_kinds ? TH_KINDS_STATED : TH_KINDS_UNKNOWN;
}
