#include "queues.h"

#include <stdlib.h>
#include <string.h>

#define LEGACY_HANDLE ((void *)1)
#define PER_THREAD_HANDLE ((void *)2)

stream *all_streams;
static stream *default_streams[MAX_DEVICES];
static handles stream_handles = {.base = 0x5000000};

void queue_append(queue *operations, operation added) {
    operation *record = new_record(sizeof *record);
    *record = added;
    record->next = NULL;
    *(operations->last != NULL ? &operations->last->next : &operations->first) = record;
    operations->last = record;
}

static operation queue_take(queue *operations) {
    const operation taken = *operations->first;
    free(operations->first);
    operations->first = taken.next;
    operations->last = taken.next != NULL ? operations->last : NULL;
    return taken;
}

void queue_clear(queue *operations) {
    while (operations->first != NULL)
        queue_take(operations);
}

void streams_reset(void) {
    handles_clear(&stream_handles, NULL);
    memset(default_streams, 0, sizeof default_streams);
    while (all_streams != NULL) {
        stream *self = all_streams;
        all_streams = self->next;
        queue_clear(&self->operations);
        free(self);
    }
}

static stream *add_stream(bool is_blocking, bool is_legacy) {
    stream *self = new_record(sizeof *self);
    *self = (stream){.next = all_streams,
                     .device = this_thread()->device,
                     .is_blocking = is_blocking,
                     .is_legacy = is_legacy};
    return all_streams = self;
}

static bool is_ordered_with(const stream *self, const stream *other) {
    return self->device == other->device &&
           ((self->is_legacy && other->is_blocking) || (self->is_blocking && other->is_legacy));
}

static capture *capture_beside(const stream *self) {
    for (const stream *other = all_streams; self->is_legacy && other != NULL; other = other->next)
        if (other->capture != NULL && is_ordered_with(self, other))
            return other->capture;
    return NULL;
}

result stream_peek(void *handle, stream **found) {
    thread_state *thread = this_thread();
    const bool is_own = driver.has_legacy_stream && handle == PER_THREAD_HANDLE;
    if (handle == NULL || is_own || (driver.has_legacy_stream && handle == LEGACY_HANDLE)) {
        REQUIRE(thread->device != STANDIN_NO_DEVICE, NO_CONTEXT, "no context is current");
        stream **known = &(is_own ? thread->own_streams : default_streams)[thread->device];
        if (*known == NULL)
            *known = add_stream(is_own, !is_own && driver.has_legacy_stream);
        *found = *known;
        return capture_beside(*found) != NULL ? CAPTURE_IMPLICIT : OK;
    }
    *found = handle_find(&stream_handles, handle);
    REQUIRE(*found != NULL, INVALID_HANDLE, "%p is not a stream", handle);
    return OK;
}

result stream_find(void *handle, stream **found) {
    const result outcome = stream_peek(handle, found);
    return outcome == CAPTURE_IMPLICIT
               ? capture_ruin(capture_beside(*found), outcome,
                              "the legacy stream is used while a blocking stream captures")
               : outcome;
}

result stream_create(bool is_blocking, void **handle) {
    *handle = handle_open(&stream_handles, add_stream(is_blocking, false));
    return OK;
}

result stream_destroy(void *handle) {
    REQUIRE(handle_find(&stream_handles, handle) != NULL, INVALID_HANDLE, "%p is not a stream",
            handle);
    handle_close(&stream_handles, handle);
    return OK;
}

/* A stream never waits for work that waits for it, so the recursion meets each stream once. */
void mark_reach(mark goal) {
    while (!mark_is_reached(goal)) {
        mark_reach(goal.stream->operations.first->awaited);
        const operation next = queue_take(&goal.stream->operations);
        if (next.work.kernel != NULL && model.holds_bytes)
            next.work.kernel(next.work.target.start, next.work.target.size, next.work.argument);
        goal.stream->done++;
    }
}

void mark_approach(mark goal) {
    while (!mark_is_reached(goal.stream->operations.first->awaited))
        goal = goal.stream->operations.first->awaited;
    mark_reach((mark){goal.stream, goal.stream->done + 1});
}

void host_wait(mark goal) {
    model.host_waits += !mark_is_reached(goal);
    mark_reach(goal);
}

static void enqueue(stream *self, operation added) {
    queue_append(&self->operations, added);
    self->queued++;
    if (!model.stalled && self->queued - self->done > (uint64_t)model.lag)
        mark_reach((mark){self, self->queued - (uint64_t)model.lag});
}

void stream_await(stream *self, mark awaited) {
    const operation *last = self->operations.last;
    const bool is_repeat = last != NULL && last->awaited.stream == awaited.stream &&
                           last->awaited.position >= awaited.position;
    if (awaited.stream != self && !mark_is_reached(awaited) && !is_repeat)
        enqueue(self, (operation){.awaited = awaited});
}

mark stream_end(stream *self) {
    for (stream *other = all_streams; (self->is_legacy || self->is_blocking) && other != NULL;
         other = other->next)
        if (is_ordered_with(self, other))
            stream_await(self, (mark){other, other->queued});
    return (mark){self, self->queued};
}

result stream_launch(void *handle, const work *launched) {
    stream *self = NULL;
    TRY(stream_find(handle, &self));
    TRY(memory_check(self->device, launched->target.start, launched->target.size));
    TRY(memory_check(self->device, launched->source.start, launched->source.size));
    if (self->capture == NULL) {
        stream_end(self);
        enqueue(self, (operation){.work = *launched});
    } else if (self->capture->is_invalidated) {
        return CAPTURE_INVALIDATED;
    } else {
        queue_append(&self->capture->operations, (operation){.work = *launched});
    }
    return OK;
}

static void fill_kernel(void *memory, uint64_t size, const void *argument) {
    memset(memory, *(const unsigned char *)argument, size);
}

result stream_fill(void *handle, void *target, int byte, uint64_t size) {
    return stream_launch(handle,
                         &(work){fill_kernel, {target, size}, .argument = {(unsigned char)byte}});
}

static void copy_kernel(void *memory, uint64_t size, const void *argument) {
    const void *source = NULL;
    memcpy(&source, argument, sizeof source);
    memmove(memory, source, size);
}

result copy_now(void *target, const void *source, uint64_t size) {
    const int device = this_thread()->device;
    TRY(memory_is_pageable(target) ? OK : memory_check(device, target, size));
    TRY(memory_is_pageable(source) ? OK : memory_check(device, source, size));
    if (model.holds_bytes)
        memmove(target, source, size);
    return OK;
}

result stream_copy(void *handle, void *target, const void *source, uint64_t size) {
    if (memory_is_pageable(target) || memory_is_pageable(source)) {
        TRY(stream_synchronize(handle));
        return copy_now(target, source, size);
    }
    work copy = {copy_kernel, {target, size}, {(void *)source, size}, {0}};
    memcpy(copy.argument, &source, sizeof source);
    return stream_launch(handle, &copy);
}

result stream_run(void *handle, uint64_t count) {
    stream *self = NULL;
    TRY(stream_peek(handle, &self));
    mark_reach((mark){self, count < self->queued - self->done ? self->done + count : self->queued});
    return OK;
}

result stream_synchronize(void *handle) {
    stream *self = NULL;
    TRY(stream_find(handle, &self));
    if (self->capture != NULL)
        return capture_ruin(self->capture, CAPTURE_FORBIDS,
                            "the host waits for a capturing stream");
    host_wait(stream_end(self));
    return OK;
}

bool stream_exists(void *handle) {
    return handle_find(&stream_handles, handle) != NULL;
}

result stream_device(void *handle, int *device) {
    stream *self = NULL;
    TRY(stream_peek(handle, &self));
    *device = self->device;
    return OK;
}

result stream_require_idle(void *handle) {
    stream *self = NULL;
    TRY(stream_find(handle, &self));
    REQUIRE(self->done == self->queued, INVALID_VALUE, "the stream still has work");
    return OK;
}

bool streams_drain(int device) {
    bool had_work = false;
    for (stream *self = all_streams; self != NULL; self = self->next) {
        if (device == STANDIN_NO_DEVICE || device == self->device) {
            had_work |= self->done < self->queued;
            mark_reach((mark){self, self->queued});
        }
    }
    return had_work;
}

static bool overlap(range a, range b) {
    return a.size > 0 && (uintptr_t)a.start < (uintptr_t)b.start + b.size &&
           (uintptr_t)b.start < (uintptr_t)a.start + a.size;
}

bool queued_work_touches(range touched) {
    for (const stream *self = all_streams; self != NULL; self = self->next)
        for (const operation *next = self->operations.first; next != NULL; next = next->next)
            if (overlap(next->work.target, touched) || overlap(next->work.source, touched))
                return true;
    return false;
}
