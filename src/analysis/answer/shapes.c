#include "analysis/answer/shapes.h"

#include "analysis/answer/calls.h"

enum { MAX_PLACES = 4096, LARGEST_SCALAR = 16, SHORTEST_SEQUENCE = 6 };
enum { TOKEN_BYTES = 8, MOST_TEXTS = 64 };

struct th_shape {
    uint64_t iterations, first_size;
    uint64_t size, previous, rise; /* the largest of this iteration and of the one before */
    uint64_t live;                 /* blocks of this iteration */
    uint64_t survivors;            /* the most that outlived theirs, since the first */
    uint64_t rises, even_rises, falls;
    bool is_met, has_small_rise;
    uint64_t records; /* allocations that were the largest so far in two iterations */
};

th_shapes th_shapes_start(const th_trace *trace, const uint8_t *activities) {
    size_t count = trace->has_stacks ? trace->names.stacks.count + 1 : MAX_PLACES;
    return (th_shapes){.activities = trace->has_stacks ? activities : NULL,
                       .all = th_zeroed(count, sizeof(struct th_shape)),
                       .count = count};
}

static void close_iteration(struct th_shape *shape) {
    if (shape->previous) {
        uint64_t rise = shape->size - th_min(shape->size, shape->previous);
        shape->rises += rise > 0;
        shape->even_rises += rise && rise == shape->rise;
        shape->has_small_rise |= rise && rise <= shape->size / SHORTEST_SEQUENCE;
        shape->falls += shape->size < shape->previous;
        shape->rise = rise;
        shape->survivors = th_max(shape->survivors, shape->live);
    }
    if (!shape->iterations++)
        shape->first_size = shape->size;
    shape->previous = shape->size;
    shape->size = shape->live = 0;
    shape->is_met = false;
}

void th_shapes_observe(th_shapes *shapes, const th_trace_block *block) {
    size_t place = shapes->place++, key = shapes->activities ? block->stack : place;
    if (key >= shapes->count)
        return;
    struct th_shape *shape = &shapes->all[key];
    if (!shape->is_met)
        TH_APPEND(shapes->met, key);
    shape->is_met = true;
    shape->live++;
    if (block->size > shape->size) {
        shape->records += shape->previous && block->size > shape->previous;
        shape->size = block->size;
    }
}

/* Without stacks, every block counts as kept. */
void th_shapes_observe_free(th_shapes *shapes, const th_trace_block *block) {
    if (shapes->activities && shapes->all[block->stack].live)
        shapes->all[block->stack].live--;
}

void th_shapes_end_iteration(th_shapes *shapes) {
    for (size_t i = 0; i < shapes->met.count; i++)
        close_iteration(&shapes->all[shapes->met.items[i]]);
    shapes->met.count = 0;
    shapes->iterations += shapes->place > 0;
    shapes->longer_iterations += shapes->place > shapes->previous_length;
    shapes->previous_length = shapes->place;
    shapes->place = 0;
}

/* Gradients and updates have the sizes of the weights, whatever the input. */
static bool may_follow_input(const th_shapes *shapes, size_t key) {
    const struct th_shape *shape = &shapes->all[key];
    return shape->iterations >= 2 && shape->previous > LARGEST_SCALAR &&
           (!shapes->activities ||
            (key && !(shapes->activities[key] & (TH_IN_BACKWARD | TH_IN_OPTIMIZER))));
}

/* The share is lower without stacks, since gradients and updates cannot be left out of `all`. */
static bool is_most(const th_shapes *shapes, size_t part, size_t all) {
    return part >= 3 && 10 * part >= (shapes->activities ? 6 : 3) * all;
}

static size_t count_growing(const th_shapes *shapes, size_t *all) {
    size_t growing = 0;
    for (size_t key = 0; key < shapes->count; key++) {
        if (!may_follow_input(shapes, key))
            continue;
        ++*all;
        growing += shapes->all[key].rises > 2 * shapes->all[key].falls;
    }
    return growing;
}

bool th_inputs_grow(const th_shapes *shapes) {
    size_t all = 0, growing = count_growing(shapes, &all);
    return is_most(shapes, growing, all) || (growing == 2 && all == 2);
}

/* The embeddings show whether inputs get longer. Attention does not, since it also grows with a
 * cache. */
static bool embeds_no_longer_inputs(const th_shapes *shapes) {
    bool embeds = false;
    for (size_t key = 0; shapes->activities && key < shapes->count; key++) {
        if (!may_follow_input(shapes, key) || !(shapes->activities[key] & TH_IN_EMBEDDING))
            continue;
        if (shapes->all[key].rises > 2 * shapes->all[key].falls)
            return false;
        embeds = true;
    }
    return embeds;
}

bool th_inputs_may_grow(const th_shapes *shapes) {
    size_t all = 0, growing = count_growing(shapes, &all);
    return (growing >= 3 && 5 * growing >= 2 * all && !embeds_no_longer_inputs(shapes)) ||
           4 * shapes->longer_iterations > 3 * shapes->iterations;
}

static bool grows_evenly(const th_shapes *shapes, size_t key) {
    const struct th_shape *shape = &shapes->all[key];
    bool is_even = shape->iterations == 2
                       ? shape->has_small_rise
                       : shape->even_rises && 3 * (shape->even_rises + 1) >= shape->iterations;
    /* A block that grows many times in one iteration shows that the loop over tokens lies within
     * this one. */
    if (!may_follow_input(shapes, key) || !is_even || 2 * shape->records > 3 * shape->iterations)
        return false;
    return !shape->falls || shape->has_small_rise; /* or else a few shapes come in turn */
}

bool th_something_grows(const th_shapes *shapes) {
    for (size_t key = 0; key < shapes->count; key++)
        if (grows_evenly(shapes, key))
            return true;
    return false;
}

bool th_text_grows(const th_shapes *shapes) {
    for (size_t key = 0; shapes->activities && key < shapes->count; key++) {
        const struct th_shape *shape = &shapes->all[key];
        if (grows_evenly(shapes, key) && shape->survivors == 1 && shape->rise &&
            shape->rise % TOKEN_BYTES == 0 && shape->rise / TOKEN_BYTES <= MOST_TEXTS &&
            shape->first_size > shape->rise && shape->iterations == shapes->iterations)
            return true;
    }
    return false;
}

bool th_sequence_grows(const th_shapes *shapes) {
    size_t all = 0, growing = 0;
    uint64_t caches = 0;
    for (size_t key = 0; key < shapes->count; key++) {
        const struct th_shape *shape = &shapes->all[key];
        all += may_follow_input(shapes, key);
        if (!grows_evenly(shapes, key))
            continue;
        growing++;
        if (!shapes->activities || shapes->activities[key] & TH_IN_MODEL || shape->survivors > 1)
            caches += shape->survivors;
    }
    return caches >= 2 || is_most(shapes, growing, all);
}

void th_shapes_release(th_shapes *shapes) {
    free(shapes->all);
    free(shapes->met.items);
}
