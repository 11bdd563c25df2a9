/* The records that streams, events and captures share. */
#ifndef TESTS_STANDINS_QUEUES_H
#define TESTS_STANDINS_QUEUES_H

#include "model.h"

typedef struct stream stream;

/* The end of a stream's first `position` operations. */
typedef struct mark {
    stream *stream; /* NULL marks nothing */
    uint64_t position;
} mark;

typedef struct operation {
    struct operation *next;
    mark awaited;
    work work;
} operation;

typedef struct queue {
    operation *first, *last;
} queue;

/* Becomes the graph. Its operations stay in the order of their capture, which is a valid one. */
typedef struct capture {
    struct capture *next;
    stream *origin; /* NULL once it has ended */
    uint64_t thread;
    int mode;
    bool is_invalidated;
    queue operations;
} capture;

/* The record outlives its handle, since queued work goes on. */
struct stream {
    stream *next;
    int device;
    bool is_blocking, is_legacy;
    uint64_t queued, done;
    queue operations;
    capture *capture;
};

extern stream *all_streams;

void queue_append(queue *operations, operation added);
void queue_clear(queue *operations);

/* Fails for the legacy stream while a blocking stream captures, with no further harm. */
result stream_peek(void *handle, stream **found);
/* The same for a call that uses the stream, which then ruins that capture. */
result stream_find(void *handle, stream **found);
/* The end of all that the stream's next operation would wait for. */
mark stream_end(stream *self);
void stream_await(stream *self, mark awaited);

static inline bool mark_is_reached(mark goal) {
    return goal.stream == NULL || goal.stream->done >= goal.position;
}
void mark_reach(mark goal);
/* Runs one operation on the way there. */
void mark_approach(mark goal);
void host_wait(mark goal);

static inline result capture_ruin(capture *ruined, result outcome, const char *reason) {
    ruined->is_invalidated |= ruined->origin != NULL;
    return violation(outcome, "%s", reason);
}

#endif
