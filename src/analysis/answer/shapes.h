/* How the sizes that a loop asks for change from one iteration to the next. An allocation is known
 * by its stack, or in a trace without stacks by its place in the iteration. */
#ifndef TH_ANALYSIS_SHAPES_H
#define TH_ANALYSIS_SHAPES_H

#include "analysis/model/trace.h"

typedef struct th_shapes {
    const uint8_t *activities; /* by stack, or NULL without stacks */
    struct th_shape *all;
    size_t count, place;
    uint64_t iterations, longer_iterations, previous_length; /* in allocations */
    TH_ARRAY(size_t) met;                                    /* in the iteration under way */
} th_shapes;

th_shapes th_shapes_start(const th_trace *trace, const uint8_t *activities);
void th_shapes_observe(th_shapes *shapes, const th_trace_block *block);
/* For a block of the iteration under way. */
void th_shapes_observe_free(th_shapes *shapes, const th_trace_block *block);
void th_shapes_end_iteration(th_shapes *shapes);

/* Most of the work gets larger, as with inputs that are sorted by length. */
bool th_inputs_grow(const th_shapes *shapes);
/* Much of it does, or there is ever more of it. */
bool th_inputs_may_grow(const th_shapes *shapes);
/* Each iteration adds the same to each layer's cache, or to the whole sequence. */
bool th_sequence_grows(const th_shapes *shapes);
/* Each iteration adds the same to something, however small a part of the work it is. */
bool th_something_grows(const th_shapes *shapes);
/* Each iteration adds a token or so to one block, which began with more: a prompt. */
bool th_text_grows(const th_shapes *shapes);
void th_shapes_release(th_shapes *shapes);

#endif
