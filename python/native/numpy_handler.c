/* A NumPy data handler (NEP 49) over the front door. It takes the place of NumPy's default handler,
 * so it also receives the blocks that one made earlier, and hands them back to it. */
#include "numpy_handler.h"

#include <tallyheap/tallyheap.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* NumPy reads NULL as out of memory, so even an empty block needs an address. */
static size_t at_least_one(size_t size) {
    return size ? size : 1;
}

/* NumPy's switch for huge pages, and the little of Python that it takes to read it. */
typedef struct huge_page_switch {
    void *(*get)(void *module, void *no_arguments); /* _get_madvise_hugepage */
    void (*let_go)(void *object);                   /* Py_DecRef */
    const void *on;                                 /* True */
} huge_page_switch;

static huge_page_switch numpy_switch;

/* A program may flip the switch at any time, so it is read where NumPy reads it: for each array of
 * 4 MiB or more, with the GIL held. */
static void follow_switch(size_t size) {
    static atomic_bool is_off;
    if (size < (4 << 20) || numpy_switch.get == NULL)
        return;
    void *state = numpy_switch.get(NULL, NULL);
    const bool is_off_now = state != numpy_switch.on;
    numpy_switch.let_go(state);
    tally_allocator *cpu = NULL;
    if (atomic_exchange(&is_off, is_off_now) != is_off_now &&
        tally_default_allocator(TALLY_CPU, &cpu) == TALLY_OK)
        (void)tally_configure(cpu, is_off_now ? "huge_pages:False" : "huge_pages:True");
}

static void *allocate(void *context, size_t size) {
    (void)context;
    follow_switch(size);
    void *pointer = NULL;
    tally_status status = tally_default_alloc(TALLY_CPU, at_least_one(size), 0, NULL, &pointer);
    return status == TALLY_OK ? pointer : NULL;
}

static void *allocate_zeroed(void *context, size_t count, size_t size) {
    (void)context;
    if (count == 0 || size == 0)
        count = size = 1;
    follow_switch(count * size);
    void *pointer = NULL;
    return tally_host_alloc_zeroed(count, size, &pointer) == TALLY_OK ? pointer : NULL;
}

static void *resize(void *context, void *pointer, size_t size) {
    const numpy_handler *replaced = context;
    tally_status status = tally_host_resize(&pointer, at_least_one(size));
    if (status == TALLY_ERROR_UNKNOWN_POINTER)
        return replaced->resize(replaced->context, pointer, size);
    return status == TALLY_OK ? pointer : NULL;
}

static void release(void *context, void *pointer, size_t size) {
    const numpy_handler *replaced = context;
    if (tally_default_free(pointer) == TALLY_ERROR_UNKNOWN_POINTER)
        replaced->release(replaced->context, pointer, size);
}

/* Returns the handler to put in place of `current`, which may be this one already. */
TALLY_API numpy_handler *th_numpy_handler(numpy_handler *current,
                                          const huge_page_switch *huge_pages);

numpy_handler *th_numpy_handler(numpy_handler *current, const huge_page_switch *huge_pages) {
    static numpy_handler handler = {
        "tallyheap", 1, NULL, allocate, allocate_zeroed, resize, release,
    };
    if (current != &handler) {
        handler.context = current;
        numpy_switch = *huge_pages;
        follow_switch(SIZE_MAX);
    }
    return &handler;
}
