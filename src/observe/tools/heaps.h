/* Turns a pool's events into heaps and regions, as mstx and NVTX know them.
 *
 * The heaps cover each mapped extent once, at the address where it serves, and each region lies
 * within one heap. A segment is one heap. In virtual memory a block may span mappings, and a heap
 * cannot change its size without losing its regions, along with what the tool knows of their
 * contents. So there each block is cut a heap of its own out of the empty ones, and no live region
 * is ever disturbed. */
#ifndef TH_OBSERVE_TOOLS_HEAPS_H
#define TH_OBSERVE_TOOLS_HEAPS_H

#include "base/spans.h"

#include <tallyheap/events.h>

typedef struct th_heap_calls {
    void *(*add_heap)(tally_device device, th_span span);
    void (*remove_heap)(void *heap);
    void (*add_region)(void *heap, const tally_event *block);
    void (*remove_region)(const tally_event *block);
} th_heap_calls;

typedef struct th_heaps {
    const th_heap_calls *calls;
    th_spans spans;
    bool has_failed;
} th_heaps;

/* A tally_event_callback, whose context is a th_heaps. */
void th_heaps_follow(void *context, const tally_event *event);
void th_heaps_destroy(th_heaps *heaps);

#endif
