/* A real backend over its stand-in driver, with a pool and two streams.
 *
 * A process loads a driver once, so each test runs in a child of its own and the rig is global. */
#ifndef TESTS_DEVICES_CARD_RIG_H
#define TESTS_DEVICES_CARD_RIG_H

#include "standins/control.h"
#include "support/rig.h"

#include <tallyheap/streams.h>

typedef struct card_setup {
    const char *kind; /* as tally_device_find takes it */
    const char *library;
    bool has_virtual_memory;
    int64_t padding;
    int injected_code;
} card_setup;

extern const card_setup cuda, cuda_plain, ascend, ascend_plain, hip, hip_plain;

/* Entries for a cmocka list. */
#define ON(setup, test)                                                                            \
    { #test " on " #setup, test, load_standin, NULL, (void *)&(setup) }
#define ON_EACH_VENDOR(test) ON(cuda, test), ON(ascend, test), ON(hip_plain, test)
#define ON_VIRTUAL_MEMORY(test) ON(cuda, test), ON(ascend, test), ON(hip, test)
#define ON_PLAIN_MEMORY(test) ON(cuda_plain, test), ON(ascend_plain, test), ON(hip_plain, test)
#define ON_EACH_CARD(test) ON_VIRTUAL_MEMORY(test), ON_PLAIN_MEMORY(test)
/* The drivers that have a default stream for each thread. */
#define ON_PER_THREAD_CARDS(test) ON(cuda, test), ON(cuda_plain, test), ON(hip_plain, test)
#define PER_THREAD_STREAM ((tally_stream)2)

int load_standin(void **state);

/* Runs the tests whose names contain the program's argument, or all of them. */
#define run_apart(tests, argv) run_each_in_a_child(tests, COUNT_OF(tests), (argv)[1])
int run_each_in_a_child(const struct CMUnitTest *tests, size_t count, const char *part);

#define CONTROL_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
typedef struct card_rig {
    const card_setup *setup;
    void *library;
    STANDIN_CONTROLS(CONTROL_POINTER)
    tally_device device;
    tally_allocator *pool;
    bool is_pinned;
    const char *setting; /* of the stand-in, if one must hold when the device opens */
    int64_t setting_value;
    tally_stream s1, s2;
    int64_t own_captured_records; /* events that the test itself records in a capture */
} card_rig;

extern card_rig card;

/* The device is stalled: work runs only when the test or a wait of the host makes it. `options` may
 * be NULL. */
void card_open(int64_t capacity, const char *options);
void card_open_pinned(int64_t capacity, const char *options);
/* Checks the books against the heap and the driver, and that no rule was broken. */
void card_verify(void);
/* Also lets all work run, and checks that no pattern was lost and nothing is left in the driver. */
void card_close(void);

/* The device of this test's vendor with a suffix, such as ":1". */
tally_status find_card(const char *suffix, tally_device *device);
tally_allocator *new_pool(tally_device device, const char *options);
int64_t count_of(const char *name);
/* What to ask for so that the block, with its padding, has this size. */
int64_t unpadded(int64_t size);
void *alloc_on(tally_stream stream, int64_t padded_size);
tally_stream stream_on_device(int device);
void finish(tally_stream stream);

/* Queue kernels that write a pattern over a block, and that check it. Sizes include padding. */
void queue_write(tally_stream stream, void *block, int64_t size, uint64_t pattern);
void queue_check(tally_stream stream, void *block, int64_t size, uint64_t pattern);
/* A new block that holds its own pattern, with a check of it still queued. */
void *busy_block(tally_stream stream, int64_t size);
/* Writes over a new block, and lets that run before any other stream's work that it may pass. */
void *overwrite_new_block(tally_stream stream, int64_t size);
/* How many checks have found another pattern since the last call. */
int64_t take_corruptions(void);

void run_on_another_thread(void *(*function)(void *), void *argument);

#endif
