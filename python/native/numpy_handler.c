/* A NumPy data handler (NEP 49) over the front door. It takes the place of NumPy's default handler,
 * so it also receives the blocks that one made earlier, and hands them back to it. */
#include <tallyheap/tallyheap.h>

#include <stddef.h>

/* The layout of PyDataMem_Handler, version 1. */
typedef struct numpy_handler {
    char name[127];
    uint8_t version;
    void *context;
    void *(*allocate)(void *context, size_t size);
    void *(*allocate_zeroed)(void *context, size_t count, size_t size);
    void *(*resize)(void *context, void *pointer, size_t size);
    void (*release)(void *context, void *pointer, size_t size);
} numpy_handler;

/* NumPy reads NULL as out of memory, so even an empty block needs an address. */
static size_t at_least_one(size_t size) {
    return size ? size : 1;
}

static void *allocate(void *context, size_t size) {
    (void)context;
    void *pointer = NULL;
    tally_status status = tally_default_alloc(TALLY_CPU, at_least_one(size), 0, NULL, &pointer);
    return status == TALLY_OK ? pointer : NULL;
}

static void *allocate_zeroed(void *context, size_t count, size_t size) {
    (void)context;
    if (count == 0 || size == 0)
        count = size = 1;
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
TALLY_API numpy_handler *th_numpy_handler(numpy_handler *current);

numpy_handler *th_numpy_handler(numpy_handler *current) {
    static numpy_handler handler = {
        "tallyheap", 1, NULL, allocate, allocate_zeroed, resize, release,
    };
    if (current != &handler)
        handler.context = current;
    return &handler;
}
