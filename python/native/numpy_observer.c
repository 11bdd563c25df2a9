/* A NumPy data handler that passes each call on to the one before it, and reports the result. */
#include "numpy_handler.h"

#include <tallyheap/events.h>

static numpy_handler observed;
static tally_observer *observer;

static void report(uint32_t kind, const void *pointer, size_t size) {
    const tally_event event = {.struct_size = sizeof event,
                               .kind = kind,
                               .address = (uintptr_t)pointer,
                               .size = size ? size : 1,
                               .requested = size};
    /* An array may be older than the observer, and is then unknown to it. */
    (void)tally_observer_report(observer, &event);
}

static void *reported(void *pointer, size_t size) {
    report(pointer ? TALLY_EVENT_ALLOC : TALLY_EVENT_OOM, pointer, size);
    return pointer;
}

static void *allocate(void *context, size_t size) {
    return reported(observed.allocate(context, size), size);
}

static void *allocate_zeroed(void *context, size_t count, size_t size) {
    return reported(observed.allocate_zeroed(context, count, size), count * size);
}

/* The GIL keeps another array from taking the old address before its free is reported. */
static void *resize(void *context, void *pointer, size_t size) {
    void *moved = observed.resize(context, pointer, size);
    if (moved && pointer)
        report(TALLY_EVENT_FREE, pointer, 0);
    return reported(moved, size);
}

static void release(void *context, void *pointer, size_t size) {
    if (pointer)
        report(TALLY_EVENT_FREE, pointer, 0);
    observed.release(context, pointer, size);
}

/* Returns the handler to put in place of `current`, whose name it keeps. Call it once. */
TALLY_API numpy_handler *th_numpy_observer(const numpy_handler *current, tally_observer *given);

numpy_handler *th_numpy_observer(const numpy_handler *current, tally_observer *given) {
    static numpy_handler handler;
    handler = observed = *current;
    handler.allocate = allocate;
    handler.allocate_zeroed = allocate_zeroed;
    handler.resize = resize;
    handler.release = release;
    observer = given;
    return &handler;
}
