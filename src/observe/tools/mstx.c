/* Two ways to speak mstx. One keeps its contract, in which a heap is a range that holds regions.
 * The other is for msMemScope, which takes each heap's size for the device's reserved total. */
#include "observe/tools/mstx_library.h"
#include "observe/tools/tools.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 64 };

/* These two are set once, before any event. */
static const th_mstx *mstx;
static void *heaps_domain;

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

/* A region has the rounded size, so that the tool's sum is the books' `allocated`. */
static void register_region(void *domain, void *heap, const tally_event *block) {
    const th_mstx_range range = range_of(block->device, (th_span){block->address, block->size});
    void *handle = NULL;
    if (mstx->regions_register != NULL)
        mstx->regions_register(domain, &(th_mstx_new_regions){heap, 0, 0, 1, &range, &handle});
}

static void unregister_region(void *domain, const tally_event *block) {
    const th_mstx_reference reference = {.pointer = th_pointer_to(block->address)};
    if (mstx->regions_unregister != NULL)
        mstx->regions_unregister(domain, &(th_mstx_old_regions){1, &reference});
}

/* ---- By the contract ---- */

static void *add_heap(tally_device device, th_span span) {
    return register_heap(heaps_domain, device, span);
}

static void remove_heap(void *heap) {
    if (mstx->heap_unregister != NULL)
        mstx->heap_unregister(heaps_domain, heap);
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
    if ((!is_asked_for && !th_mstx_tool_is_attached()) || th_mstx_load(!is_asked_for) == NULL)
        return false;
    (void)pthread_once(&once, start_heaps);
    annotation->heaps.calls = &calls;
    annotation->sink = (th_sink){.callback = th_heaps_follow, .context = &annotation->heaps};
    return true;
}

/* ---- For msMemScope ---- */

/* The tool drops the calls of all but a few domains. These are torch_npu's two, which each have a
 * total of their own (NPUCachingAllocator.cpp and NPUWorkspaceAllocator.cpp). */
enum { CACHING, WORKSPACES, DOMAIN_COUNT };
static const char *const DOMAIN_NAMES[DOMAIN_COUNT] = {"ptaCaching", "ptaWorkspace"};
static void *domains[DOMAIN_COUNT];
/* The tool knows a device by its index alone, and nothing of its several pools. */
static _Atomic int64_t totals[DOMAIN_COUNT][MOST_DEVICES];

static _Atomic int64_t *total_of(int domain, tally_device device) {
    return &totals[domain][(uint32_t)device % MOST_DEVICES];
}

static void *tell_total(int domain, const tally_event *event) {
    const th_span total = {event->address, (uint64_t)*total_of(domain, event->device)};
    return register_heap(domains[domain], event->device, total);
}

static void tell_block(int domain, const tally_event *block, bool is_taken) {
    void *heap = tell_total(domain, block);
    if (is_taken)
        register_region(domains[domain], heap, block);
    else
        unregister_region(domains[domain], block);
}

static int64_t signed_size(const tally_event *event, bool is_added) {
    return is_added ? (int64_t)event->size : -(int64_t)event->size;
}

static void follow_pool(void *context, const tally_event *event) {
    (void)context;
    if (event->kind == TALLY_EVENT_COMMIT || event->kind == TALLY_EVENT_RELEASE) {
        *total_of(CACHING, event->device) += signed_size(event, event->kind == TALLY_EVENT_COMMIT);
        (void)tell_total(CACHING, event);
    } else if (event->kind == TALLY_EVENT_ALLOC || event->kind == TALLY_EVENT_FREE) {
        tell_block(CACHING, event, event->kind == TALLY_EVENT_ALLOC);
    }
}

/* A workspace is reserved for as long as it exists, and in use only while it is held. So the tool
 * does not take it for a block that outlives its step. */
static void follow_workspace(const tally_event *block, th_workspace_change change) {
    if (change == TH_WORKSPACE_ACQUIRED || change == TH_WORKSPACE_RELEASED) {
        tell_block(WORKSPACES, block, change == TH_WORKSPACE_ACQUIRED);
        return;
    }
    const int64_t moved = signed_size(block, change == TH_WORKSPACE_MADE);
    *total_of(CACHING, block->device) -= moved;
    *total_of(WORKSPACES, block->device) += moved;
    (void)tell_total(CACHING, block);
    (void)tell_total(WORKSPACES, block);
}

static void create_domains(void) {
    for (int domain = 0; domain < DOMAIN_COUNT; domain++)
        domains[domain] = create_domain(DOMAIN_NAMES[domain]);
}

static bool msmemscope_is_preloaded(void) {
    const char *preloaded = getenv("LD_PRELOAD");
    return preloaded != NULL && (strstr(preloaded, "libascend_kernel_hook.so") != NULL ||
                                 strstr(preloaded, "ascend_hal_hook.so") != NULL);
}

bool th_msmemscope_open(th_annotation *annotation, bool is_asked_for) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if ((!is_asked_for && !msmemscope_is_preloaded()) || th_mstx_load(false) == NULL)
        return false;
    (void)pthread_once(&once, create_domains);
    annotation->sink.callback = follow_pool;
    annotation->follow_workspace = follow_workspace;
    return true;
}

/* The tool counts every range of this name as a step, whoever opens it, and after the first it
 * ignores its own Python step(). Nothing tells whether the program uses either, so it must ask. */
static uint64_t step_range;

static void begin_step(void) {
    step_range = mstx->range_start("step start", NULL);
}

static void next_step(void) {
    mstx->range_end(step_range);
    begin_step();
}

static void start_steps(void) {
    if (mstx->range_start != NULL && mstx->range_end != NULL) {
        begin_step();
        th_subscriptions_follow_steps(next_step);
    }
}

bool th_msmemscope_steps_open(th_annotation *annotation, bool is_asked_for) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_asked_for || !th_msmemscope_open(annotation, true))
        return false;
    (void)pthread_once(&once, start_steps);
    return true;
}
