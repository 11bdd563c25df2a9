/* A device whose streams are real threads, with real bytes. There is one at a time.
 *
 * Memory that was unmapped or freed faults. A test that hangs ends with SIGALRM. */
#ifndef TESTS_WAITS_THREADED_DEVICE_H
#define TESTS_WAITS_THREADED_DEVICE_H

#include "support/rig.h"

#include <tallyheap/backend.h>

enum { THREADED_STREAMS = 6 }; /* their handles are stream_number(0) and up */

typedef struct threaded_setup {
    const char *options;    /* of the default pool */
    bool memory_calls_wait; /* allocate, free, unmap and set_access wait for all queued work */
    bool lacks_stream_wait, lacks_synchronize_device;
} threaded_setup;

typedef struct threaded {
    tally_device device;
    tally_allocator *pool;
} threaded;

threaded threaded_open(const threaded_setup *setup, int64_t capacity);
/* Lets all work finish, and requires that nothing is left on the device. */
void threaded_close(const threaded *self);

void threaded_queue(tally_stream stream, void (*work)(void *argument), void *argument);
void threaded_order(tally_stream stream, tally_stream earlier);
/* Queues work that ends only with threaded_let_go. */
void threaded_hold(tally_stream stream);
void threaded_let_go(tally_stream stream);
void threaded_finish(tally_stream stream);

/* Each touches a word in every 64 KiB. A check aborts if it finds another value. */
void threaded_write(tally_stream stream, void *block, int64_t size, uint64_t value);
void threaded_check(tally_stream stream, void *block, int64_t size, uint64_t value);

/* Returns once some thread is blocked in the backend. */
void threaded_await_blocked_host(void);
/* How often the backend has blocked. */
int64_t threaded_host_waits(void);

#endif
