#include "observe/tools/heaps.h"

#include <stdlib.h>

typedef struct heap {
    th_span span;
    void *handle;
} heap;

static void add(th_heaps *heaps, tally_device device, uint64_t start, uint64_t end) {
    if (start >= end || heaps->has_failed)
        return;
    heap *added = th_spans_reserve(&heaps->spans) == TALLY_OK ? malloc(sizeof *added) : NULL;
    if (added == NULL) {
        heaps->has_failed = true;
        th_warn("annotations have stopped: no host memory is left for them");
        return;
    }
    added->span = (th_span){start, end - start};
    added->handle = heaps->calls->add_heap(device, added->span);
    th_spans_insert(&heaps->spans, &added->span);
}

/* Takes a range out of the heaps that overlap it, none of which has a region. */
static void cut_out(th_heaps *heaps, tally_device device, th_span range) {
    const uint64_t end = th_span_end(&range);
    for (;;) {
        const size_t first = th_spans_seek(&heaps->spans, range.address);
        heap *old = (heap *)th_spans_before(&heaps->spans, first, end);
        if (old == NULL)
            return;
        heaps->calls->remove_heap(old->handle);
        th_spans_remove(&heaps->spans, &old->span);
        add(heaps, device, old->span.address, range.address);
        add(heaps, device, end, th_span_end(&old->span));
        free(old);
    }
}

static void add_block(th_heaps *heaps, const tally_event *block, th_span span) {
    const heap *home = (heap *)th_spans_find(&heaps->spans, span.address);
    if ((block->flags & TALLY_EVENT_IS_SEGMENT) == 0 &&
        (home == NULL || home->span.address != span.address || home->span.size != span.size)) {
        cut_out(heaps, block->device, span);
        add(heaps, block->device, span.address, th_span_end(&span));
        home = (heap *)th_spans_find(&heaps->spans, span.address);
    }
    if (home != NULL)
        heaps->calls->add_region(home->handle, block);
}

void th_heaps_follow(void *context, const tally_event *event) {
    th_heaps *heaps = context;
    const th_span span = {event->address, event->size};
    switch (heaps->has_failed ? 0 : event->kind) {
    case TALLY_EVENT_MAP:
    case TALLY_EVENT_RESUME:
        if ((event->flags & TALLY_EVENT_IS_SPARE) == 0)
            add(heaps, event->device, span.address, th_span_end(&span));
        break;
    case TALLY_EVENT_UNMAP:
    case TALLY_EVENT_SPARE:
        cut_out(heaps, event->device, span);
        break;
    case TALLY_EVENT_ALLOC:
        add_block(heaps, event, span);
        break;
    case TALLY_EVENT_FREE:
        heaps->calls->remove_region(event);
        break;
    default:
        break;
    }
}

void th_heaps_destroy(th_heaps *heaps) {
    for (size_t i = 0; i < heaps->spans.count; i++)
        free(heaps->spans.items[i]);
    free(heaps->spans.items);
}
