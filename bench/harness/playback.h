/* A file of events, ready to play on the allocator under test. */
#ifndef BENCH_HARNESS_PLAYBACK_H
#define BENCH_HARNESS_PLAYBACK_H

#include "events.h"
#include "harness.h"

typedef struct playback {
    flat_event *events;
    size_t count;
    void **blocks; /* by the events' block numbers */
} playback;

playback load_playback(const char *path);

/* As in `tallyheap replay`, work is launched after each allocation and before each free. */
static inline void play_event(const flat_event *event, void **blocks) {
    void *stream = th_standin_stream(event->stream);
    if (event->frees) {
        th_standin_launch(event->stream);
        subject_free(blocks[event->block], event->size, stream);
    } else {
        blocks[event->block] = subject_alloc(event->size, stream);
        th_standin_launch(event->stream);
    }
}

#endif
