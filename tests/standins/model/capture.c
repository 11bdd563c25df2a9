#include "queues.h"

#include <stdlib.h>

static capture *captures;
static int open_captures;

void captures_reset(void) {
    open_captures = 0;
    while (captures != NULL) {
        capture *self = captures;
        captures = self->next;
        queue_clear(&self->operations);
        free(self);
    }
}

result capture_begin(void *stream_handle, int mode) {
    stream *origin = NULL;
    TRY(stream_find(stream_handle, &origin));
    REQUIRE(!origin->is_legacy && origin->capture == NULL, CAPTURE_FORBIDS,
            "this stream cannot begin a capture");
    capture *self = new_record(sizeof *self);
    *self =
        (capture){.next = captures, .origin = origin, .thread = this_thread()->id, .mode = mode};
    origin->capture = captures = self;
    open_captures++;
    return OK;
}

result capture_end(void *stream_handle, void **graph) {
    stream *origin = NULL;
    TRY(stream_find(stream_handle, &origin));
    capture *self = origin->capture;
    REQUIRE(self != NULL && self->origin == origin, INVALID_VALUE, "this stream began no capture");
    for (stream *joined = all_streams; joined != NULL; joined = joined->next)
        joined->capture = joined->capture == self ? NULL : joined->capture;
    self->origin = NULL;
    open_captures--;
    *graph = self->is_invalidated ? NULL : self;
    return self->is_invalidated ? CAPTURE_INVALIDATED : OK;
}

result capture_status(void *stream_handle, int *status) {
    stream *asked = NULL;
    TRY(stream_peek(stream_handle, &asked));
    *status = asked->capture == NULL ? 0 : 1 + asked->capture->is_invalidated;
    return OK;
}

result capture_graph(void *stream_handle, void **graph) {
    stream *asked = NULL;
    TRY(stream_peek(stream_handle, &asked));
    *graph = asked->capture;
    return OK;
}

result capture_forbid_event(void *stream_handle) {
    stream *recorder = NULL;
    TRY(stream_peek(stream_handle, &recorder));
    return recorder->capture != NULL
               ? capture_ruin(recorder->capture, CAPTURED_EVENT, "the event's stream is capturing")
               : OK;
}

result graph_launch(void *graph, void *stream_handle) {
    const capture *self = graph;
    REQUIRE(self != NULL, INVALID_HANDLE, "the graph is NULL");
    for (const operation *next = self->operations.first; next != NULL; next = next->next)
        TRY(stream_launch(stream_handle, &next->work));
    return OK;
}

static bool forbids(const capture *self, const thread_state *thread) {
    if (self->origin == NULL || thread->capture_mode == STANDIN_CAPTURE_RELAXED)
        return false;
    if (self->thread == thread->id)
        return self->mode != STANDIN_CAPTURE_RELAXED;
    return self->mode == STANDIN_CAPTURE_GLOBAL && thread->capture_mode == STANDIN_CAPTURE_GLOBAL;
}

result captures_allow_unsafe_call(void) {
    for (capture *self = captures; open_captures > 0 && self != NULL; self = self->next)
        if (forbids(self, this_thread()))
            return capture_ruin(self, CAPTURE_FORBIDS,
                                "a capture forbids this call outside relaxed mode");
    return OK;
}
