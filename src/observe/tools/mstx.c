/* Two ways to speak mstx. One keeps its contract, in which a heap is a range that holds regions.
 * The other is for msMemScope, which takes each heap's size for the device's whole reserved total.
 */
#include "observe/tools/mstx_library.h"
#include "observe/tools/tools.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 64 };

/* Each is set once, before any event. */
static const th_mstx *mstx;
static void *heaps_domain, *totals_domain;

static void keep_functions(void) {
    mstx = th_mstx_load(true);
}

static void *create_domain(const char *name) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, keep_functions);
    return mstx->domain_create != NULL ? mstx->domain_create(name) : NULL;
}

static th_mstx_range range_of(tally_device device, th_span span) {
    return (th_mstx_range){(uint32_t)device, 0, th_pointer_to(span.address), span.size};
}

static void *register_heap(void *domain, tally_device device, th_span span) {
    const th_mstx_range range = range_of(device, span);
    return mstx->heap_register != NULL
               ? mstx->heap_register(domain, &(th_mstx_heap){.range = &range})
               : NULL;
}

/* The rounded size, so that the tool's sum is the books' `allocated`. */
static void register_region(void *domain, void *heap, const tally_event *block) {
    const th_mstx_range range = range_of(block->device, (th_span){block->address, block->size});
    void *handle = NULL;
    if (mstx->regions_register != NULL) {
        mstx->regions_register(domain, &(th_mstx_new_regions){heap, 0, 0, 1, &range, &handle});
    }
}

static void unregister_region(void *domain, const tally_event *block) {
    const th_mstx_reference reference = {.pointer = th_pointer_to(block->address)};
    if (mstx->regions_unregister != NULL) {
        mstx->regions_unregister(domain, &(th_mstx_old_regions){1, &reference});
    }
}

/* ---- By the contract ---- */

static void *add_heap(tally_device device, th_span span) {
    return register_heap(heaps_domain, device, span);
}

static void remove_heap(void *heap) {
    if (mstx->heap_unregister != NULL) {
        mstx->heap_unregister(heaps_domain, heap);
    }
}

static void add_region(void *heap, const tally_event *block) {
    register_region(heaps_domain, heap, block);
}

static void remove_region(const tally_event *block) {
    unregister_region(heaps_domain, block);
}

static void start_heaps(void) {
    heaps_domain = create_domain("tallyheap");
}

bool th_mstx_open(th_annotation *annotation, bool is_asked_for) {
    static const th_heap_calls calls = {add_heap, remove_heap, add_region, remove_region};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if ((!is_asked_for && !th_mstx_tool_is_attached()) || th_mstx_load(!is_asked_for) == NULL) {
        return false;
    }
    (void)pthread_once(&once, start_heaps);
    annotation->heaps.calls = &calls;
    annotation->sink = (th_sink){.callback = th_heaps_follow, .context = &annotation->heaps};
    return true;
}

/* ---- For msMemScope ---- */

static void tell_totals(void *context, const tally_event *event) {
    /* The tool knows a device by its index alone, and nothing of its several pools. */
    static _Atomic uint64_t committed[MOST_DEVICES];
    _Atomic uint64_t *total = &committed[(uint32_t)event->device % MOST_DEVICES];
    (void)context;
    if (event->kind == TALLY_EVENT_COMMIT) {
        *total += event->size;
    } else if (event->kind == TALLY_EVENT_RELEASE) {
        *total -= event->size;
    } else if (event->kind != TALLY_EVENT_ALLOC && event->kind != TALLY_EVENT_FREE) {
        return;
    }
    void *heap = register_heap(totals_domain, event->device, (th_span){event->address, *total});
    if (event->kind == TALLY_EVENT_ALLOC) {
        register_region(totals_domain, heap, event);
    } else if (event->kind == TALLY_EVENT_FREE) {
        unregister_region(totals_domain, event);
    }
}

static uint64_t step_range;

/* The tool finds steps by this name. */
static void begin_step(void) {
    step_range = mstx->range_start("step start", NULL);
}

static void next_step(void) {
    mstx->range_end(step_range);
    begin_step();
}

static void start_totals(void) {
    /* It drops the calls of any domain but a few, and this one is for caching allocators. */
    totals_domain = create_domain("ptaCaching");
    if (mstx->range_start != NULL && mstx->range_end != NULL) {
        begin_step();
        th_subscriptions_follow_steps(next_step);
    }
}

static bool msmemscope_is_preloaded(void) {
    const char *preloaded = getenv("LD_PRELOAD");
    return preloaded != NULL && (strstr(preloaded, "libascend_kernel_hook.so") != NULL ||
                                 strstr(preloaded, "ascend_hal_hook.so") != NULL);
}

bool th_msmemscope_open(th_annotation *annotation, bool is_asked_for) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if ((!is_asked_for && !msmemscope_is_preloaded()) || th_mstx_load(false) == NULL) {
        return false;
    }
    (void)pthread_once(&once, start_totals);
    annotation->sink.callback = tell_totals;
    return true;
}
