#include "queues.h"

#include <stdlib.h>

typedef struct event {
    event_facts facts;
    mark recorded;
    capture *capture; /* in which it was recorded last */
} event;

static handles events = {.base = 0x7000000};

void events_reset(void) {
    handles_clear(&events, free);
}

static result event_find(void *handle, event **found) {
    *found = handle_find(&events, handle);
    REQUIRE(*found != NULL, INVALID_HANDLE, "%p is not an event", handle);
    return OK;
}

result event_look_up(void *handle, event_facts **facts) {
    event *self = NULL;
    TRY(event_find(handle, &self));
    *facts = &self->facts;
    return OK;
}

int64_t events_unfinished(int device) {
    int64_t count = 0;
    for (size_t i = 0; i < events.count; i++) {
        const event *each = events.items[i];
        count += each != NULL && each->facts.device == device && !mark_is_reached(each->recorded);
    }
    return count;
}

result event_create(void **handle) {
    event *self = new_record(sizeof *self);
    self->facts.device = this_thread()->device;
    *handle = handle_open(&events, self);
    model.live_events++;
    return OK;
}

result event_destroy(void *handle) {
    event *self = NULL;
    TRY(event_find(handle, &self));
    handle_close(&events, handle);
    free(self);
    model.live_events--;
    return OK;
}

result event_record(void *handle, void *stream_handle) {
    event *self = NULL;
    stream *marked = NULL;
    TRY(event_find(handle, &self));
    TRY(stream_find(stream_handle, &marked));
    REQUIRE(self->facts.device == marked->device, INVALID_HANDLE,
            "the event and the stream belong to different devices");
    self->facts.last_stream = stream_handle;
    self->facts.is_captured = marked->capture != NULL;
    self->capture = marked->capture;
    self->recorded = marked->capture == NULL ? stream_end(marked) : (mark){0};
    model.captured_records += marked->capture != NULL;
    return OK;
}

static result find_uncaptured(void *handle, event **found) {
    TRY(event_find(handle, found));
    return (*found)->capture == NULL ? OK
                                     : capture_ruin((*found)->capture, CAPTURED_EVENT,
                                                    "the event was recorded in a capture");
}

result event_query(void *handle) {
    event *self = NULL;
    TRY(find_uncaptured(handle, &self));
    if (mark_is_reached(self->recorded))
        return OK;
    if (!model.stalled)
        mark_approach(self->recorded);
    return NOT_READY;
}

result event_synchronize(void *handle) {
    event *self = NULL;
    TRY(find_uncaptured(handle, &self));
    host_wait(self->recorded);
    return OK;
}

result stream_wait(void *stream_handle, void *handle) {
    event *self = NULL;
    stream *waiting = NULL;
    TRY(event_find(handle, &self));
    TRY(stream_find(stream_handle, &waiting));
    if (waiting->capture != NULL)
        return waiting->capture == self->capture
                   ? OK
                   : capture_ruin(waiting->capture, CAPTURE_ISOLATION,
                                  "a capturing stream waits for work outside its capture");
    if (self->capture == NULL) {
        stream_await(waiting, self->recorded);
        return OK;
    }
    REQUIRE(self->capture->origin != NULL, CAPTURED_EVENT,
            "the event was recorded in a capture that has ended");
    waiting->capture = self->capture;
    return OK;
}
