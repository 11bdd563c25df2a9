#include "check/watch.h"

#include <inttypes.h>

static tally_backend inner;
static _Atomic uint64_t calls;
static _Atomic int64_t holdings;

static _Atomic(const char *) *this_threads_call(void) {
    static _Atomic size_t thread_count;
    static _Thread_local _Atomic(const char *) *slot;
    if (slot == NULL)
        slot = &th_check_record->running_calls[thread_count++ % (1 + TH_THREAD_COUNT)];
    return slot;
}

void th_watch_enter(const char *call) {
    th_check_record->latest_call = call;
    *this_threads_call() = call;
}

void th_watch_leave(void) {
    *this_threads_call() = NULL;
}

uint64_t th_watch_calls(void) {
    return calls;
}

int64_t th_watch_holdings(void) {
    return holdings;
}

static tally_status account(const char *call, tally_status status, int holdings_change) {
    th_watch_leave();
    calls++;
    holdings += status == TALLY_OK ? holdings_change : 0;
    TH_REQUIRE(status == TALLY_OK || status == TALLY_ERROR_OUT_OF_MEMORY ||
                   status == TALLY_ERROR_DRIVER || status == TALLY_ERROR_HOST_MEMORY,
               "`%s` returned %" PRId32 ": pass a driver's own code through tally_backend_error",
               call, status);
    return status;
}

/* Name, change in holdings, parameters, arguments. */
/* clang-format off */
#define EACH_CALLBACK(X)                                                                           \
    X(allocate, +1, (uint64_t n, uint64_t *at), (n, at))                                           \
    X(free, -1, (uint64_t at, uint64_t n), (at, n))                                                \
    X(memory_info, 0, (int64_t *left, int64_t *total), (left, total))                              \
    X(reserve, +1, (uint64_t n, uint64_t *at), (n, at))                                            \
    X(unreserve, -1, (uint64_t at, uint64_t n), (at, n))                                           \
    X(create, +1, (uint64_t n, uint64_t *extent), (n, extent))                                     \
    X(release, -1, (uint64_t extent, uint64_t n), (extent, n))                                     \
    X(map, +1, (uint64_t at, uint64_t n, uint64_t extent), (at, n, extent))                        \
    X(unmap, -1, (uint64_t at, uint64_t n), (at, n))                                               \
    X(set_access, 0, (uint64_t at, uint64_t n), (at, n))                                           \
    X(event_create, 0, (void **event), (event))                                                    \
    X(event_destroy, 0, (void *event), (event))                                                    \
    X(event_record, 0, (void *event, tally_stream on), (event, on))                                \
    X(event_query, 0, (void *event, int32_t *done), (event, done))                                 \
    X(event_synchronize, 0, (void *event), (event))                                                \
    X(stream_wait, 0, (tally_stream on, void *event), (on, event))                                 \
    X(stream_is_capturing, 0, (tally_stream on, int32_t *answer), (on, answer))                    \
    X(drain, 0, (int32_t *is_drained), (is_drained))                                               \
    X(stream_create, 0, (tally_stream *made), (made))                                              \
    X(stream_destroy, 0, (tally_stream on), (on))                                                  \
    X(fill, 0, (tally_stream on, uint64_t at, uint8_t byte, uint64_t n), (on, at, byte, n))        \
    X(copy, 0, (tally_stream on, uint64_t to, uint64_t from, uint64_t n), (on, to, from, n))       \
    X(read, 0, (tally_stream on, void *to, uint64_t from, uint64_t n), (on, to, from, n))
/* clang-format on */

#define UNPACK(...) __VA_ARGS__
#define DEFINE_WATCHER(name, holdings_change, parameters, arguments)                               \
    static tally_status watch_##name(void *context, UNPACK parameters) {                           \
        th_watch_enter(#name);                                                                     \
        return account(#name, inner.name(context, UNPACK arguments), holdings_change);             \
    }
EACH_CALLBACK(DEFINE_WATCHER)

static tally_status watch_synchronize_device(void *context) {
    th_watch_enter("synchronize_device");
    return account("synchronize_device", inner.synchronize_device(context), 0);
}

void th_watch(tally_backend *table) {
    inner = *table;
#define INSTALL_WATCHER(name, ...) table->name = inner.name != NULL ? watch_##name : NULL;
    EACH_CALLBACK(INSTALL_WATCHER)
    INSTALL_WATCHER(synchronize_device, 0)
}
