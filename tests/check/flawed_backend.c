/* A backend with every ability. Words in the variable TRAITS take abilities away, or give it one of
 * the mistakes that a port is likely to make. */
#include "late_queues.h"

#include <tallyheap/backend.h>

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (INT64_C(1) << 20)
#define CAPACITY (256 * MIB)
#define POINTER(address) ((char *)(uintptr_t)((address)-disguise()))
enum { ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS, WRITABLE = PROT_READ | PROT_WRITE };
enum { MOST_EVENTS = 1024, MOST_HANDLES = 8, DRIVER_NO_ROOM = 207001 };

static _Atomic int64_t used, reserved;
static pthread_t opening_thread;
static late_queue *per_thread_queue;
static _Atomic size_t latest_map; /* its position in the default queue */
static tally_backend table;

static bool has(const char *trait) {
    const char *traits = getenv("TRAITS");
    return traits != NULL && strstr(traits, trait) != NULL;
}

static tally_status system_result(bool succeeded) {
    return succeeded ? TALLY_OK : tally_backend_error(errno, strerror(errno));
}

/* With "one-queue", all streams are the default one. */
static late_queue *queue_of(tally_stream stream) {
    return has("one-queue") ? NULL : stream;
}

/* With "offsets", a handle is the address plus this, so that the host cannot use it by mistake. */
static uint64_t disguise(void) {
    return has("offsets") ? UINT64_C(1) << 56 : 0;
}

static tally_status charge(uint64_t size, const char *misreporting_trait) {
    if (table.max_segment_size != 0 && size > table.max_segment_size)
        return tally_backend_error(1, "over max_segment_size");
    if (atomic_fetch_add(&used, (int64_t)size) + (int64_t)size <= CAPACITY)
        return TALLY_OK;
    used -= (int64_t)size;
    if (has("raw-error-code"))
        return DRIVER_NO_ROOM;
    return has(misreporting_trait) ? tally_backend_error(DRIVER_NO_ROOM, "no room \xff")
                                   : TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status map_anywhere(uint64_t size, int protection, uint64_t *address) {
    void *start = mmap(NULL, size, protection, ANONYMOUS, -1, 0);
    *address = (uintptr_t)start + disguise();
    return system_result(start != MAP_FAILED);
}

static uint64_t misalignment(const char *trait) {
    return has(trait) ? 64 : 0;
}

static tally_status on_allocate(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    if (has("bound-to-thread") && !pthread_equal(pthread_self(), opening_thread))
        return tally_backend_error(201, "no context on this thread");
    tally_status status = charge(size, "allocate-hides-oom");
    if (status == TALLY_OK) {
        status = map_anywhere(has("short-segments") ? size / 2 : size, WRITABLE, address);
        *address += misalignment("misaligned-segments");
    }
    return status;
}

static tally_status on_free(void *context, uint64_t address, uint64_t size) {
    (void)context;
    if (has("crash-in-free"))
        raise(SIGABRT);
    if (has("exit-in-free"))
        _exit(0);
    if (has("no-events") && !has("hasty-free"))
        late_run_to(late_end_of(NULL));
    used -= has("leaky-free") ? 0 : (int64_t)size;
    char *start = POINTER(address - misalignment("misaligned-segments"));
    if (has("hasty-free") || has("short-segments"))
        return system_result(madvise(start, size / 2, MADV_DONTNEED) == 0);
    return system_result(munmap(start, size) == 0);
}

static _Atomic bool handle_is_taken[MOST_HANDLES];

static tally_status on_allocate_handle(void *context, uint64_t size, uint64_t *handle) {
    (void)context, (void)size;
    for (*handle = 0; *handle < MOST_HANDLES; ++*handle)
        if (!atomic_exchange(&handle_is_taken[*handle], true))
            return TALLY_OK;
    return TALLY_ERROR_OUT_OF_MEMORY;
}

static tally_status on_free_handle(void *context, uint64_t handle, uint64_t size) {
    (void)context, (void)size;
    handle_is_taken[handle] = false;
    return TALLY_OK;
}

static tally_status on_memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    (void)context;
    *free_bytes = has("stale-memory-info") ? CAPACITY : CAPACITY - used;
    *total_bytes = CAPACITY;
    return TALLY_OK;
}

static tally_status on_reserve(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    if (has("bounded") &&
        (size > table.max_reservation || (uint64_t)reserved + size > table.max_addresses))
        return tally_backend_error(1, "over the bounds on addresses");
    const tally_status status = map_anywhere(size, PROT_NONE, address);
    reserved += status == TALLY_OK ? (int64_t)size : 0;
    *address += misalignment("misaligned-reserve");
    return status;
}

static tally_status on_unreserve(void *context, uint64_t address, uint64_t size) {
    (void)context;
    reserved -= (int64_t)size;
    return system_result(munmap(POINTER(address), size) == 0);
}

/* As a driver that checks for leaks would. */
static void on_close(void *context) {
    (void)context;
    if (reserved != 0 || used != 0)
        raise(SIGABRT);
}

static tally_status on_create(void *context, uint64_t size, uint64_t *extent) {
    (void)context;
    const tally_status status = charge(size, "create-hides-oom");
    if (status != TALLY_OK)
        return status;
    const int file = memfd_create("extent", 0);
    *extent = (uint64_t)file;
    return system_result(file >= 0 && ftruncate(file, (off_t)size) == 0);
}

static tally_status on_release(void *context, uint64_t extent, uint64_t size) {
    (void)context;
    used -= has("leaky-release") ? 0 : (int64_t)size;
    return system_result(close((int)extent) == 0);
}

static tally_status on_map(void *context, uint64_t address, uint64_t size, uint64_t extent) {
    (void)context;
    if (has("map-waits"))
        late_run_all();
    const int sharing = has("false-aliasing") ? MAP_PRIVATE : MAP_SHARED;
    return system_result(
        mmap(POINTER(address), size, PROT_NONE, sharing | MAP_FIXED, (int)extent, 0) != MAP_FAILED);
}

static tally_status on_unmap(void *context, uint64_t address, uint64_t size) {
    (void)context;
    if (has("queued-map"))
        late_run_to(late_end_of(NULL));
    if (has("unmap-spills"))
        memset(POINTER(address + size), 0, 1);
    return system_result(mmap(POINTER(address), size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0) !=
                         MAP_FAILED);
}

static tally_status on_set_access(void *context, uint64_t address, uint64_t size) {
    (void)context;
    if (!has("queued-map"))
        return system_result(mprotect(POINTER(address), size, WRITABLE) == 0);
    late_submit(NULL, (late_work){.target = POINTER(address), .size = size, .opens = true});
    latest_map = late_end_of(NULL).position;
    return TALLY_OK;
}

static tally_status on_event_create(void *context, void **event) {
    static late_mark events[MOST_EVENTS];
    static _Atomic size_t count;
    (void)context;
    const size_t index = count++;
    *event = index < MOST_EVENTS ? &events[index] : NULL;
    return *event != NULL ? TALLY_OK : TALLY_ERROR_HOST_MEMORY;
}

/* Events and streams last as long as the process. */
static tally_status on_destroy(void *context, void *object) {
    (void)context, (void)object;
    return TALLY_OK;
}

static tally_status on_event_record(void *context, void *event, tally_stream stream) {
    (void)context;
    late_mark *mark = event;
    if (stream == NULL && !has("unordered-default"))
        late_submit_wait(NULL, late_end_of(queue_of(per_thread_queue)));
    if (mark->queue == NULL || !has("one-shot-events"))
        *mark = late_end_of(has("record-ignores-stream") ? NULL : queue_of(stream));
    return TALLY_OK;
}

static tally_status on_event_query(void *context, void *event, int32_t *done) {
    (void)context;
    *done = has("always-done") || (!has("never-done") && late_is_passed(*(late_mark *)event));
    return TALLY_OK;
}

static tally_status on_event_synchronize(void *context, void *event) {
    (void)context;
    while (has("hang-in-synchronize"))
        pause();
    if (!has("idle-synchronize"))
        late_run_to(*(late_mark *)event);
    return TALLY_OK;
}

static tally_status on_synchronize_device(void *context) {
    (void)context;
    if (has("device-wait-on-default"))
        late_run_to(late_end_of(NULL));
    else
        late_run_all();
    return TALLY_OK;
}

static tally_status on_stream_wait(void *context, tally_stream stream, void *event) {
    (void)context;
    stream = queue_of(stream);
    if (has("wait-follows-event"))
        late_submit(stream, (late_work){.after = event});
    else if (!has("idle-wait"))
        late_submit_wait(stream, *(late_mark *)event);
    return TALLY_OK;
}

static tally_status on_drain(void *context, int32_t *is_drained) {
    (void)context;
    if (has("drains-default-only"))
        late_flush(NULL);
    else
        late_flush_all();
    *is_drained = !has("never-drains");
    return TALLY_OK;
}

static tally_status on_is_capturing(void *context, tally_stream stream, int32_t *is_capturing) {
    (void)context, (void)stream;
    *is_capturing = has("always-capturing");
    return TALLY_OK;
}

static tally_status on_stream_create(void *context, tally_stream *stream) {
    (void)context;
    *stream = late_queue_create();
    return TALLY_OK;
}

static tally_status submit(tally_stream stream, late_work work, bool waits) {
    stream = queue_of(stream);
    if (has("queued-map") && !has("overtakes-maps"))
        late_submit_wait(stream, (late_mark){late_end_of(NULL).queue, latest_map});
    late_record(stream, work);
    if (waits || !has("records"))
        late_flush(stream);
    if (waits || has("works-at-once"))
        late_run_to(late_end_of(stream));
    return TALLY_OK;
}

static tally_status on_fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                            uint64_t size) {
    (void)context;
    size -= has("fills-whole-words") ? size % 4 : 0;
    return submit(stream, (late_work){.target = POINTER(address), .byte = byte, .size = size},
                  false);
}

static tally_status on_copy(void *context, tally_stream stream, uint64_t target, uint64_t source,
                            uint64_t size) {
    (void)context;
    const late_work work = {.target = POINTER(target), .source = POINTER(source), .size = size};
    return submit(stream, work, false);
}

static tally_status on_read(void *context, tally_stream stream, void *target, uint64_t source,
                            uint64_t size) {
    (void)context;
    const late_work work = {.target = target, .source = POINTER(source), .size = size};
    return submit(stream, work, true);
}

static tally_backend table = {.struct_size = sizeof table,
                              .version = TALLY_BACKEND_VERSION,
                              .name = "flawed",
                              .flags = TALLY_BACKEND_ALIASING,
                              .allocate = on_allocate,
                              .free = on_free,
                              .close = on_close,
                              .drain = on_drain,
                              .memory_info = on_memory_info,
                              .reserve = on_reserve,
                              .unreserve = on_unreserve,
                              .create = on_create,
                              .release = on_release,
                              .map = on_map,
                              .unmap = on_unmap,
                              .set_access = on_set_access,
                              .event_create = on_event_create,
                              .event_destroy = on_destroy,
                              .event_record = on_event_record,
                              .event_query = on_event_query,
                              .event_synchronize = on_event_synchronize,
                              .stream_wait = on_stream_wait,
                              .synchronize_device = on_synchronize_device,
                              .stream_is_capturing = on_is_capturing,
                              .stream_create = on_stream_create,
                              .stream_destroy = on_destroy,
                              .fill = on_fill,
                              .copy = on_copy,
                              .read = on_read};

static void reshape(void) {
    if (has("no-events")) {
        table = (tally_backend){.struct_size = sizeof table,
                                .version = TALLY_BACKEND_VERSION,
                                .allocate = on_allocate,
                                .free = on_free,
                                .fill = on_fill,
                                .copy = on_copy,
                                .read = on_read};
    }
    if (has("handles")) {
        table.flags = TALLY_BACKEND_HANDLES;
        table.max_segments = MOST_HANDLES;
        table.max_segment_size = 64 * MIB;
        table.allocate = on_allocate_handle;
        table.free = on_free_handle;
    }
    if (has("handles") || has("shortest-table")) {
        table.struct_size = offsetof(tally_backend, close);
        table.flags &= ~(uint64_t)TALLY_BACKEND_ALIASING;
        table.per_thread_stream = NULL;
    }
    if (has("bounded")) {
        table.max_segment_size = 32 * MIB;
        table.max_segments = 160;
        table.max_reservation = 16 * MIB;
        table.max_addresses = 128 * MIB;
    }
    table.drain = has("no-drain") || has("says-synchronous") ? NULL : table.drain;
    table.flags |= has("offsets") ? TALLY_BACKEND_HANDLES | TALLY_BACKEND_HANDLE_OFFSETS : 0;
    table.flags |= has("says-synchronous") ? TALLY_BACKEND_SYNCHRONOUS : 0;
    table.padding = has("padded") ? 32 : 0;
    table.unmap = has("lacks-unmap") ? NULL : table.unmap;
    table.version += has("future-version");
}

tally_status tally_backend_entry(uint32_t index, const tally_backend **backend) {
    static char identity[32];
    if (index > 1)
        return tally_backend_error(101, "no such device");
    if (has("crash-in-entry"))
        raise(SIGABRT);
    puts("A driver's greeting on standard output");
    snprintf(identity, sizeof identity, "flawed-%d", has("identity-by-pid") ? getpid() : 0);
    table.identity = identity;
    opening_thread = pthread_self();
    table.per_thread_stream = per_thread_queue = late_queue_create();
    reshape();
    *backend = &table;
    return TALLY_OK;
}
