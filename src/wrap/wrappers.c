/* The counting and limit wrappers. A tracker does the work of both. */
#include "wrap/wrappers.h"

#include <stdio.h>

static tally_status obtain(th_tracker *self, uint64_t size, uint64_t alignment, tally_stream stream,
                           void **pointer) {
    return tally_alloc(self->allocator.inner, size, alignment, stream, pointer);
}

static tally_status give_back(th_tracker *self, void *pointer, uint64_t size, tally_stream stream) {
    (void)size;
    (void)stream;
    return tally_free(self->allocator.inner, pointer);
}

/* A destroyed tracker that was once a default can still be called, and its source is gone. */
static bool moves_pointers(tally_allocator *self) {
    return th_tracker_from(self)->source->inner_pointer != NULL &&
           !th_allocator_has(self, TH_MARK_DESTROYED);
}

static void *inner_pointer(tally_allocator *self, void *pointer) {
    th_tracker *tracker = th_tracker_from(self);
    return moves_pointers(self) ? tracker->source->inner_pointer(tracker, pointer) : pointer;
}

static tally_status declare_use(tally_allocator *self, void *pointer, tally_stream stream) {
    th_tracker *tracker = th_tracker_from(self);
    TH_TRY(tally_declare_use(self->inner, inner_pointer(self, pointer), stream));
    return moves_pointers(self) ? tracker->source->note_use(tracker, pointer, stream) : TALLY_OK;
}

static tally_status trim(tally_allocator *self) {
    return tally_trim(self->inner);
}

static tally_status configure(tally_allocator *self, const char *options) {
    return tally_configure(self->inner, options);
}

static tally_status get_stats(tally_allocator *self, tally_stats *stats) {
    return tally_get_stats(self->inner, stats);
}

static tally_status reset_peaks(tally_allocator *self) {
    return tally_reset_peaks(self->inner);
}

static tally_status reset_cumulative(tally_allocator *self) {
    return tally_reset_cumulative(self->inner);
}

static const th_source inner_source = {.obtain = obtain, .give_back = give_back, .is_inner = true};

static const th_allocator_ops wrapper_ops = {
    .name = "wrapping",
    .alloc = th_tracker_alloc,
    .free = th_tracker_free,
    .destroy = th_tracker_destroy,
    .declare_use = declare_use,
    .trim = trim,
    .configure = configure,
    .get_stats = get_stats,
    .reset_peaks = reset_peaks,
    .reset_cumulative = reset_cumulative,
    .verify = th_tracker_verify,
    .set_pressure_callback = th_tracker_set_pressure_callback,
    .inner_pointer = inner_pointer,
};

tally_status th_wrapper_create(tally_allocator *inner, const char *name, const th_tracker *details,
                               tally_allocator **wrapper) {
    th_tracker model = *details;
    model.allocator.ops = &wrapper_ops;
    model.allocator.inner = inner;
    (void)snprintf(model.name, sizeof model.name, "%s", name);
    return th_tracker_create(&model, wrapper);
}

static tally_status wrap(tally_allocator *inner, const char *name, uint64_t limit,
                         tally_allocator **wrapper) {
    if (wrapper == NULL)
        return th_fail_null("wrapper");
    *wrapper = NULL;
    if (inner == NULL)
        return th_fail_null("inner");
    const th_tracker details = {.source = &inner_source, .limit = limit};
    return th_wrapper_create(inner, name, &details, wrapper);
}

tally_status tally_counting_create(tally_allocator *inner, tally_allocator **wrapper) {
    return wrap(inner, "the counting wrapper", TH_NO_LIMIT, wrapper);
}

tally_status tally_limit_create(tally_allocator *inner, uint64_t limit, tally_allocator **wrapper) {
    return wrap(inner, "the limit wrapper", limit, wrapper);
}

tally_allocator *th_beneath_counting(tally_allocator *allocator) {
    while (th_is_tracker(allocator) && th_tracker_from(allocator)->source == &inner_source &&
           th_tracker_from(allocator)->limit == TH_NO_LIMIT)
        allocator = allocator->inner;
    return allocator;
}

static tally_status branch_over(th_tracker *wrapper, tally_allocator *inner,
                                tally_allocator **branch) {
    th_tracker *trunk = wrapper->trunk != NULL ? wrapper->trunk : wrapper;
    th_tracker *last = trunk;
    while (last->allocator.inner != inner && last->next_branch != NULL)
        last = last->next_branch;
    *branch = &last->allocator;
    if (last->allocator.inner == inner)
        return TALLY_OK;
    const th_tracker details = {.source = &inner_source, .limit = TH_NO_LIMIT, .trunk = trunk};
    TH_TRY(th_wrapper_create(inner, trunk->name, &details, branch));
    /* A destroyed branch is kept, as any former default is, and points to its trunk. The mark keeps
     * the trunk too. */
    th_allocator_mark(&trunk->allocator, TH_MARK_DEFAULT);
    th_allocator_mark(*branch, TH_MARK_DEFAULT);
    last->next_branch = th_tracker_from(*branch);
    return TALLY_OK;
}

tally_status th_counting_branch(tally_allocator *stack, tally_allocator *pool,
                                tally_allocator **branch) {
    *branch = pool;
    for (tally_allocator *done = th_beneath_counting(stack); done != stack;) {
        tally_allocator *layer = stack;
        while (layer->inner != done)
            layer = layer->inner;
        TH_TRY(branch_over(th_tracker_from(layer), *branch, branch));
        done = layer;
    }
    return TALLY_OK;
}
