/* What every stand-in driver exports beside its vendor's functions.
 *
 * A stand-in holds real bytes, which the host can touch too. Queued work runs as late as it may:
 * when the host waits for it, when standin_run says so, when its queue is over `lag` long, or one
 * operation for each query that answers "not ready". A call that breaks a rule of the driver fails
 * with the driver's code and counts as a violation.
 *
 * The functions here play the framework. They are neither counted as driver calls nor made to fail,
 * and those that return int give the driver's code. Streams and events are the driver's handles.
 *
 * Settings, for standin_set or TALLYHEAP_STANDIN="name:number,...":
 *   devices         2      at most 8
 *   capacity        1 GiB  of each device, and of pinned memory
 *   virtual_memory  1
 *   peer_access     1
 *   lag             1024   0 runs work at once
 *   stalled         0      1: neither queries nor `lag` make work run
 *   holds_bytes     1      0: addresses fault and work does nothing, which is much faster
 *   prints          1      writes each violation to standard error
 *   version         6      the major version that HIP reports
 * and for Ascend:
 *   hidden_devices  0      chips before the first one that ASCEND_RT_VISIBLE_DEVICES names
 *   early_chip      0      1: an Ascend 910 of the first generation
 *   grants          1      0: the driver is older than aclrtMemSetAccess, and the runtime is not
 *   most_events     65536  that may be unfinished on one device
 *
 * Counts, for standin_get:
 *   calls           every call of a vendor's function; those below count failed ones too
 *   allocate_calls  plain, pinned and extents      free_calls    the same, and unmaps
 *   map_calls       reserve, unreserve, map and set access
 *   event_creates, event_records, event_queries, event_waits (by the host), stream_waits
 *   host_waits      those waits of the host that found work unfinished
 *   captured_records, injected_failures, violations
 *   used_bytes (of all devices), pinned_bytes, reserved_bytes, live_events, context_references */
#ifndef TESTS_STANDINS_CONTROL_H
#define TESTS_STANDINS_CONTROL_H

#include <stdint.h>

enum { STANDIN_CAPTURE_GLOBAL, STANDIN_CAPTURE_THREAD_LOCAL, STANDIN_CAPTURE_RELAXED };
enum { STANDIN_NO_DEVICE = -1, STANDIN_PINNED = 8, STANDIN_ARGUMENT_SIZE = 32 };

/* Runs under the stand-in's lock, with a copy of the launch's argument. */
typedef void (*standin_kernel)(void *memory, uint64_t size, const void *argument);

/* Result, name and parameters. */
#define STANDIN_CONTROLS(X)                                                                        \
    /* Drops all memory, streams, events and counts, and restores the settings. */                 \
    X(void, standin_reset, void)                                                                   \
    X(void, standin_set, const char *name, int64_t value)                                          \
    X(int64_t, standin_get, const char *name)                                                      \
    X(const char *, standin_first_violation, void)                                                 \
    X(const char *, standin_last_violation, void)                                                  \
    /* Fails `count` calls from the nth (1 is the next), leaving out those that only handle        \
     * contexts, modes and texts. Calls that need memory then lack it, if `out_of_memory`. */      \
    X(void, standin_fail, int64_t nth, int64_t count, int out_of_memory)                           \
    /* Starts the driver and makes a device current on this thread, or none. */                    \
    X(void, standin_use_device, int device)                                                        \
    X(int, standin_current_device, void)                                                           \
    X(int, standin_capture_mode, void)                                                             \
    /* The code that this thread's last failed call left for the framework to find. */             \
    X(int, standin_last_error, void)                                                               \
    /* On the current device. The handle of the stream that was destroyed last is given again. */  \
    X(void *, standin_stream_create, int is_blocking)                                              \
    X(int, standin_stream_destroy, void *stream)                                                   \
    X(void *, standin_event_create, void)                                                          \
    X(int, standin_event_destroy, void *event)                                                     \
    X(int, standin_event_record, void *event, void *stream)                                        \
    X(int, standin_stream_wait, void *stream, void *event)                                         \
    /* Queues a kernel, which may be NULL, that touches a range. */                                \
    X(int, standin_launch, void *stream, standin_kernel kernel, void *memory, uint64_t size,       \
      const void *argument, uint64_t argument_size)                                                \
    /* Runs up to `count` of a stream's operations, and whatever those wait for. */                \
    X(int, standin_run, void *stream, uint64_t count)                                              \
    X(void, standin_run_all, void)                                                                 \
    X(int, standin_begin_capture, void *stream, int mode)                                          \
    /* A graph lasts until the reset. */                                                           \
    X(int, standin_end_capture, void *stream, void **graph)                                        \
    X(int, standin_launch_graph, void *graph, void *stream)                                        \
    /* The graph that a stream is capturing into, or NULL. */                                      \
    X(void *, standin_graph_of, void *stream)                                                      \
    /* The device whose memory is at an address, STANDIN_PINNED or STANDIN_NO_DEVICE. */           \
    X(int, standin_place_of, const void *address)                                                  \
    X(int, standin_is_plain, const void *address)

#define STANDIN_EXPORT __attribute__((visibility("default")))
#define STANDIN_DECLARE(result, name, ...) STANDIN_EXPORT result name(__VA_ARGS__);
STANDIN_CONTROLS(STANDIN_DECLARE)

#endif
