/* What the steps of a program share. */
#ifndef TESTS_FAULTS_PROGRAM_STATE_H
#define TESTS_FAULTS_PROGRAM_STATE_H

#include "base/spans.h"
#include "host_faults.h"
#include "program.h"
#include "support/rig.h"

#include <tallyheap/allocator.h>
#include <tallyheap/events.h>
#include <tallyheap/scopes.h>
#include <tallyheap/totals.h>

enum { SLOTS = 16, STREAMS = 4, GRAPH_RANGES = 16, SCOPES = 3 };
#define GRAPH_STREAM S3

typedef struct slot {
    void *block;
    int64_t size;
    tally_allocator *maker, *pool;
    tally_stream last_writer;
    unsigned users; /* one bit for each stream */
    bool is_private, has_lost_a_stream;
} slot;

typedef struct program {
    tally_device device;
    tally_allocator *layers[LAYER_COUNT]; /* made on first use */
    layer route;
    bool is_overridden, is_entered, is_recording, has_arena;
    slot slots[SLOTS];
    unsigned char *host_block;
    size_t host_size;
    th_span workspaces[STREAMS], pin, graph_ranges[GRAPH_RANGES];
    size_t graph_size;
    tally_allocator *pinned_pool;
    tally_private_pool graph;
    tally_scope *scopes[SCOPES];
    tally_subscription *subscription;
    int64_t committed_by_events;
    uint64_t earlier_host_failures;
    outcome result;
} program;

extern program p;

/* Makes a call with faults switched on, and tells whether it worked. */
#define WORKS(call) (begin_call(), end_call(call))
void begin_call(void);
bool end_call(tally_status status);

/* 4 KiB for 0, whole MiB up to 127, and odd sizes under 2 MiB above that. */
int64_t size_of(step now);
tally_stream stream_of(step now);
/* NULL if it could not be made. */
tally_allocator *layer_at(layer which);

typedef void step_taker(step now);
step_taker allocate, release, share, misuse, resize_on_host, retire, toggle_capture, end_graph,
    toggle_workspace, toggle_pin;
void check_blocks(void);
void end_blocks(void);

step_taker toggle_scope, tag_thread, tag_block, toggle_subscription, toggle_recording, toggle_arena,
    read_totals;
void check_watchers(int64_t committed_by_pools);
void end_watchers(void);

#endif
