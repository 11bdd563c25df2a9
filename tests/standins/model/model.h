/* The device model under every stand-in. It knows no vendor: a stand-in gives it a `driver`, and
 * translates its own functions into the ones here. All of them expect the lock that model_enter
 * takes. */
#ifndef TESTS_STANDINS_MODEL_H
#define TESTS_STANDINS_MODEL_H

#include "../control.h"

#include <stdbool.h>
#include <stddef.h>

enum { MAX_DEVICES = 8, PINNED = STANDIN_PINNED /* in place of a device */ };

typedef enum result {
    OK,
    INVALID_VALUE,
    OUT_OF_MEMORY,
    NOT_INITIALIZED,
    NO_DEVICE,
    INVALID_DEVICE,
    NO_CONTEXT,
    INVALID_HANDLE,
    NOT_READY,
    NOT_SUPPORTED,
    PEER_UNSUPPORTED,
    PEER_ALREADY_ENABLED,
    ILLEGAL_ADDRESS,
    CAPTURE_FORBIDS,
    CAPTURE_INVALIDATED,
    CAPTURE_ISOLATION,
    CAPTURE_IMPLICIT,
    CAPTURED_EVENT,
    OTHER_CONTEXT,
    NO_EVENTS,
    INJECTED,
    RESULT_COUNT
} result;

/* How one vendor's driver differs from another's. Each stand-in defines `driver`. */
typedef struct driver_rules {
    const char *name;
    int codes[RESULT_COUNT];
    uint64_t granularity;
    bool starts_by_itself; /* and device 0 is current on a new thread */
    bool allows_aliasing;
    bool mapping_grants_access; /* to the owner */
    bool access_spans_mappings;
    bool free_waits;
    bool has_legacy_stream; /* ordered with all blocking streams; handle 2 is per thread */
} driver_rules;

extern const driver_rules driver;

#define MODEL_SETTINGS(X)                                                                          \
    X(devices, 2)                                                                                  \
    X(capacity, INT64_C(1) << 30)                                                                  \
    X(virtual_memory, 1)                                                                           \
    X(peer_access, 1)                                                                              \
    X(lag, 1024)                                                                                   \
    X(stalled, 0)                                                                                  \
    X(holds_bytes, 1)                                                                              \
    X(prints, 1)                                                                                   \
    X(version, 6)                                                                                  \
    X(hidden_devices, 0)                                                                           \
    X(early_chip, 0)                                                                               \
    X(grants, 1)                                                                                   \
    X(most_events, 65536)
#define MODEL_COUNTS(X)                                                                            \
    X(calls, 0)                                                                                    \
    X(allocate_calls, 0)                                                                           \
    X(free_calls, 0)                                                                               \
    X(map_calls, 0)                                                                                \
    X(event_creates, 0)                                                                            \
    X(event_records, 0)                                                                            \
    X(event_queries, 0)                                                                            \
    X(event_waits, 0)                                                                              \
    X(stream_waits, 0)                                                                             \
    X(host_waits, 0)                                                                               \
    X(captured_records, 0)                                                                         \
    X(injected_failures, 0)                                                                        \
    X(violations, 0)                                                                               \
    X(used_bytes, 0)                                                                               \
    X(pinned_bytes, 0)                                                                             \
    X(reserved_bytes, 0)                                                                           \
    X(live_events, 0)                                                                              \
    X(context_references, 0)

#define MODEL_FIELD(name, initial) int64_t name;
typedef struct model_state {
    MODEL_SETTINGS(MODEL_FIELD)
    MODEL_COUNTS(MODEL_FIELD)
    bool is_started;
    int64_t references[MAX_DEVICES];
    bool is_held_by_framework[MAX_DEVICES];
    int64_t calls_until_failure, failures_left;
    bool fails_for_memory;
    char first_violation[256], last_violation[256];
} model_state;

extern model_state model;

typedef struct thread_state {
    uint64_t id;
    uint64_t resets_seen;
    int device;
    int capture_mode;
    int last_error;
    struct stream *own_streams[MAX_DEVICES];
} thread_state;

thread_state *this_thread(void);

/* ---- calls.c: what happens around every call ---- */

enum {
    NEEDS_START = 1 << 0,
    NEEDS_CONTEXT = 1 << 1,
    CAN_FAIL = 1 << 2,
    NEEDS_MEMORY = 1 << 3,
    UNSAFE_IN_CAPTURE = 1 << 4,
    CONTROL_CALL = 1 << 5, /* not a vendor's function */

    SETUP_CALL = NEEDS_START,
    STREAM_CALL = NEEDS_START | NEEDS_CONTEXT | CAN_FAIL,
    /* Where a vendor does not say whether a capture forbids a call, we take it that it does. */
    UNSAFE_CALL = STREAM_CALL | UNSAFE_IN_CAPTURE,
    ALLOCATING_CALL = UNSAFE_CALL | NEEDS_MEMORY
};

/* The body of a vendor's function: evaluates `action` unless a rule or a failure comes first, and
 * gives the vendor's code. `count` points into `model`, or is NULL. */
#define DRIVER_CALL(traits, count, action)                                                         \
    model_leave(model_enter(__func__, traits, count) ? (action) : OK)

bool model_enter(const char *function, int traits, int64_t *count);
int model_leave(result outcome);

__attribute__((format(printf, 1, 2))) void count_violation(const char *format, ...);
/* A macro, so that analysers see which outcome comes back. */
#define violation(outcome, ...) (count_violation(__VA_ARGS__), (result)(outcome))
#define REQUIRE(condition, outcome, ...)                                                           \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return violation(outcome, __VA_ARGS__);                                                \
    } while (0)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const result tried = (call);                                                               \
        if (tried != OK)                                                                           \
            return tried;                                                                          \
    } while (0)

/* Two steps in one expression. */
#define THEN(first, second) (model_go_on(first) ? (second) : OK)
/* For flags and offsets that the driver does not accept. */
#define WITHOUT(unwanted, action)                                                                  \
    ((unwanted) == 0 ? (action) : violation(INVALID_VALUE, "`%s` is not 0", #unwanted))
/* Makes a failure the outcome of the call. */
bool model_go_on(result outcome);

/* Takes the lock itself. */
int take_last_error(void);
/* The first result with this code, in a few words. */
const char *code_text(int code);
/* Aborts if the host has no memory. */
void *new_record(size_t size);

void model_reset(void);
result model_start(void);
result device_check(int device);
result device_retain(int device);
result device_release(int device);
result device_uuid(int device, unsigned char uuid[16]);
result exchange_capture_mode(int *mode);

/* Contexts are named by device. */
static inline void *context_of(int device) {
    return device == STANDIN_NO_DEVICE ? NULL : (void *)(uintptr_t)(0xc0 + device);
}
result context_find(const void *context, int *device);

/* ---- handles.c ---- */

/* Gives out the handle that was closed last first, as a driver's own allocator would. */
typedef struct handles {
    uintptr_t base;
    void **items;
    size_t *closed;
    size_t count, closed_count;
} handles;

void *handle_open(handles *table, void *item);
void *handle_find(const handles *table, const void *handle);
void handle_close(handles *table, const void *handle);
void handles_clear(handles *table, void (*destroy)(void *item));

/* ---- memory.c ---- */

void memory_reset(void);
result memory_info(size_t *free_bytes, size_t *total_bytes);
/* `place` is a device or PINNED. */
result memory_allocate(int place, uint64_t size, void **address);
result memory_free(bool is_pinned, const void *address);
result memory_granularity(size_t *granularity);
result memory_reserve(uint64_t size, uint64_t alignment, void **address);
result memory_unreserve(const void *address, uint64_t size);
result memory_create(int device, uint64_t size, void **handle);
result memory_release(const void *handle);
result memory_map(void *address, uint64_t size, const void *handle);
result memory_unmap(void *address, uint64_t size);
/* For drivers whose unreserve and unmap take no size. */
#define WHOLE UINT64_MAX
/* All three vendors number the location's type and the flags alike. */
result memory_grant(void *address, uint64_t size, int location_type, int device, int flags);
/* Lets the current device touch the owner's plain memory. */
result memory_enable_peer(int owner);
/* Ends what the device was allowed, as the end of its context does. */
void memory_disable_peer(int device);
/* A violation unless work on `device` may touch the range. */
result memory_check(int device, const void *address, uint64_t size);
bool memory_is_pageable(const void *address);
bool memory_is_pinned(const void *address);
bool memory_is_plain(const void *address);
int memory_place(const void *address);

/* How another process finds the same bytes. It sees zeros once their owner has released them. */
typedef struct ticket {
    int64_t process, descriptor, offset, size, place;
} ticket;
result memory_allow_export(const void *handle);
result memory_export(const void *handle, ticket *issued);
result memory_import(const ticket *shown, void **handle);
result memory_export_plain(const void *address, ticket *issued);
result memory_import_plain(const ticket *shown, void **address);
result memory_close_plain(const void *address);

/* ---- streams.c ---- */

typedef struct range {
    void *start;
    uint64_t size;
} range;

typedef struct work {
    standin_kernel kernel;
    range target, source;
    _Alignas(8) unsigned char argument[STANDIN_ARGUMENT_SIZE];
} work;

void streams_reset(void);
result stream_create(bool is_blocking, void **handle);
result stream_destroy(void *handle);
result stream_launch(void *handle, const work *launched);
result stream_fill(void *handle, void *target, int byte, uint64_t size);
result copy_now(void *target, const void *source, uint64_t size);
/* A copy that involves pageable memory waits for the stream. */
result stream_copy(void *handle, void *target, const void *source, uint64_t size);
result stream_run(void *handle, uint64_t count);
result stream_synchronize(void *handle);
bool stream_exists(void *handle);
result stream_device(void *handle, int *device);
result stream_require_idle(void *handle);
/* STANDIN_NO_DEVICE means every device. True if any work was left. */
bool streams_drain(int device);
bool queued_work_touches(range touched);

/* ---- events.c ---- */

void events_reset(void);
result event_create(void **handle);
result event_destroy(void *handle);
result event_record(void *handle, void *stream_handle);
result event_query(void *handle);
result event_synchronize(void *handle);
result stream_wait(void *stream_handle, void *handle);

/* For the rules that only one vendor has. */
typedef struct event_facts {
    int device;
    bool refuses_waits, is_captured;
    void *last_stream; /* the handle on which it was recorded */
} event_facts;
result event_look_up(void *handle, event_facts **facts);
int64_t events_unfinished(int device);

/* ---- capture.c ---- */

void captures_reset(void);
result capture_begin(void *stream_handle, int mode);
result capture_end(void *stream_handle, void **graph);
/* 0 none, 1 active, 2 invalidated. */
result capture_status(void *stream_handle, int *status);
result capture_graph(void *stream_handle, void **graph);
/* Ruins the stream's capture, if it has one. */
result capture_forbid_event(void *stream_handle);
result graph_launch(void *graph, void *stream_handle);
/* Invalidates the captures that forbid this thread an unsafe call. */
result captures_allow_unsafe_call(void);

#endif
