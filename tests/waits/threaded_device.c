#include "threaded_device.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SECONDS_TO_HANG = 60, STRIDE = 64 * 1024 };

/* A point in the work of one stream. */
typedef struct mark {
    size_t stream;
    uint64_t count;
} mark;

typedef struct item {
    struct item *next;
    mark after;
    void (*work)(void *argument);
    void *argument;
} item;

typedef struct queue {
    pthread_t thread;
    item *first, *last;
    uint64_t queued, done;
    bool is_held;
} queue;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct device {
    queue streams[THREADED_STREAMS];
    bool memory_calls_wait, is_closing;
    int64_t capacity, used, blocked, host_waits;
} device;

#define LOCKED(statement)                                                                          \
    do {                                                                                           \
        pthread_mutex_lock(&lock);                                                                 \
        statement;                                                                                 \
        pthread_mutex_unlock(&lock);                                                               \
    } while (0)
#define SLEEP_UNTIL(condition)                                                                     \
    while (!(condition))                                                                           \
    pthread_cond_wait(&changed, &lock)

/* ---- Streams ---- */

static queue *queue_of(tally_stream stream) {
    return &device.streams[(uintptr_t)stream];
}

static mark end_of(tally_stream stream) {
    return (mark){(uintptr_t)stream, queue_of(stream)->queued};
}

static bool is_reached(mark point) {
    return device.streams[point.stream].done >= point.count;
}

static void *run_stream(void *argument) {
    queue *self = argument;
    pthread_mutex_lock(&lock);
    for (;;) {
        SLEEP_UNTIL(device.is_closing || (self->first != NULL && is_reached(self->first->after)));
        item *next = self->first;
        if (next == NULL)
            break;
        pthread_mutex_unlock(&lock);
        if (next->work != NULL)
            next->work(next->argument);
        pthread_mutex_lock(&lock);
        self->first = next->next;
        self->done++;
        free(next);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

static void append(tally_stream stream, item added) {
    queue *self = queue_of(stream);
    item *record = malloc(sizeof *record);
    require(record != NULL);
    *record = added;
    *(self->first != NULL ? &self->last->next : &self->first) = record;
    self->last = record;
    self->queued++;
    pthread_cond_broadcast(&changed);
}

void threaded_queue(tally_stream stream, void (*work)(void *argument), void *argument) {
    LOCKED(append(stream, (item){.work = work, .argument = argument}));
}

void threaded_order(tally_stream stream, tally_stream earlier) {
    LOCKED(append(stream, (item){.after = end_of(earlier)}));
}

static void stay_while_held(void *stream) {
    LOCKED(SLEEP_UNTIL(!queue_of(stream)->is_held));
}

void threaded_hold(tally_stream stream) {
    LOCKED(queue_of(stream)->is_held = true);
    threaded_queue(stream, stay_while_held, stream);
}

void threaded_let_go(tally_stream stream) {
    LOCKED(queue_of(stream)->is_held = false; pthread_cond_broadcast(&changed));
}

void threaded_finish(tally_stream stream) {
    LOCKED(const mark end = end_of(stream); SLEEP_UNTIL(is_reached(end)));
}

typedef struct access_job {
    uint64_t *start, mark;
    int64_t size;
    bool writes;
} access_job;

static void touch(void *argument) {
    access_job *job = argument;
    for (int64_t at = 0; at < job->size; at += STRIDE) {
        uint64_t *word = job->start + at / (int64_t)sizeof *word;
        if (job->writes)
            *word = job->mark;
        else
            require(*word == job->mark);
    }
    free(job);
}

static void queue_access(tally_stream stream, access_job job) {
    access_job *copy = malloc(sizeof *copy);
    require(copy != NULL);
    *copy = job;
    threaded_queue(stream, touch, copy);
}

void threaded_write(tally_stream stream, void *block, int64_t size, uint64_t value) {
    queue_access(stream, (access_job){block, value, size, true});
}

void threaded_check(tally_stream stream, void *block, int64_t size, uint64_t value) {
    queue_access(stream, (access_job){block, value, size, false});
}

/* ---- Waits of the host ---- */

static void block_until(mark point) {
    if (!is_reached(point)) {
        device.blocked++;
        device.host_waits++;
        pthread_cond_broadcast(&changed);
        SLEEP_UNTIL(is_reached(point));
        device.blocked--;
    }
}

static tally_status synchronize_device(void *context) {
    (void)context;
    mark ends[THREADED_STREAMS];
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < THREADED_STREAMS; i++)
        ends[i] = end_of(stream_number(i));
    for (size_t i = 0; i < THREADED_STREAMS; i++)
        block_until(ends[i]);
    pthread_mutex_unlock(&lock);
    return TALLY_OK;
}

static tally_status wait_if_told_to(void) {
    return device.memory_calls_wait ? synchronize_device(NULL) : TALLY_OK;
}

void threaded_await_blocked_host(void) {
    LOCKED(SLEEP_UNTIL(device.blocked > 0));
}

int64_t threaded_host_waits(void) {
    int64_t count = 0;
    LOCKED(count = device.host_waits);
    return count;
}

/* ---- Events ---- */

static tally_status event_create(void *context, void **event) {
    (void)context;
    *event = calloc(1, sizeof(mark));
    return *event != NULL ? TALLY_OK : TALLY_ERROR_HOST_MEMORY;
}

static tally_status event_destroy(void *context, void *event) {
    (void)context;
    free(event);
    return TALLY_OK;
}

/* The event is written with no lock, so that TSan sees a pool that reuses one under a waiter. */
static tally_status event_record(void *context, void *event, tally_stream stream) {
    (void)context;
    mark end;
    LOCKED(end = end_of(stream));
    *(mark *)event = end;
    return TALLY_OK;
}

static tally_status event_query(void *context, void *event, int32_t *done) {
    (void)context;
    LOCKED(*done = is_reached(*(mark *)event));
    return TALLY_OK;
}

static tally_status event_synchronize(void *context, void *event) {
    (void)context;
    const mark point = *(mark *)event;
    LOCKED(block_until(point));
    require(((mark *)event)->stream == point.stream && ((mark *)event)->count == point.count);
    return TALLY_OK;
}

static tally_status stream_wait(void *context, tally_stream stream, void *event) {
    (void)context;
    LOCKED(append(stream, (item){.after = *(mark *)event}));
    return TALLY_OK;
}

/* ---- Memory ---- */

static tally_status charge(int64_t bytes) {
    bool fits = false;
    LOCKED(fits = device.used + bytes <= device.capacity; device.used += fits ? bytes : 0);
    return fits ? TALLY_OK : TALLY_ERROR_OUT_OF_MEMORY;
}

static uint64_t map_range(uint64_t address, uint64_t size, int protection, int file) {
    const int flags = (file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE) |
                      (address != 0 ? MAP_FIXED : 0);
    void *start = mmap((void *)(uintptr_t)address, size, protection, flags, file, 0);
    require(start != MAP_FAILED);
    return (uintptr_t)start;
}

static tally_status memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    (void)context;
    *total_bytes = device.capacity;
    LOCKED(*free_bytes = device.capacity - device.used);
    return TALLY_OK;
}

static tally_status reserve(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    *address = map_range(0, size, PROT_NONE, -1);
    return TALLY_OK;
}

static tally_status unreserve(void *context, uint64_t address, uint64_t size) {
    (void)context;
    require(munmap((void *)(uintptr_t)address, size) == 0);
    return TALLY_OK;
}

static tally_status allocate(void *context, uint64_t size, uint64_t *address) {
    (void)context;
    if (charge((int64_t)size) != TALLY_OK)
        return TALLY_ERROR_OUT_OF_MEMORY;
    *address = map_range(0, size, PROT_READ | PROT_WRITE, -1);
    return wait_if_told_to();
}

static tally_status free_segment(void *context, uint64_t address, uint64_t size) {
    wait_if_told_to();
    unreserve(context, address, size);
    return charge(-(int64_t)size);
}

static tally_status create(void *context, uint64_t size, uint64_t *extent) {
    (void)context;
    if (charge((int64_t)size) != TALLY_OK)
        return TALLY_ERROR_OUT_OF_MEMORY;
    const int file = memfd_create("extent", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, (off_t)size) == 0);
    *extent = (uint64_t)file;
    return TALLY_OK;
}

static tally_status release(void *context, uint64_t extent, uint64_t size) {
    (void)context;
    require(close((int)extent) == 0);
    return charge(-(int64_t)size);
}

static tally_status map(void *context, uint64_t address, uint64_t size, uint64_t extent) {
    (void)context;
    map_range(address, size, PROT_NONE, (int)extent);
    return TALLY_OK;
}

static tally_status unmap(void *context, uint64_t address, uint64_t size) {
    (void)context;
    wait_if_told_to();
    map_range(address, size, PROT_NONE, -1);
    return TALLY_OK;
}

static tally_status set_access(void *context, uint64_t address, uint64_t size) {
    (void)context;
    require(mprotect((void *)(uintptr_t)address, size, PROT_READ | PROT_WRITE) == 0);
    return wait_if_told_to();
}

/* ---- The device ---- */

threaded threaded_open(const threaded_setup *setup, int64_t capacity) {
    alarm(SECONDS_TO_HANG);
    device = (struct device){.capacity = capacity, .memory_calls_wait = setup->memory_calls_wait};
    for (size_t i = 0; i < THREADED_STREAMS; i++)
        require(pthread_create(&device.streams[i].thread, NULL, run_stream, &device.streams[i]) ==
                0);
    const tally_backend table = {.struct_size = sizeof table,
                                 .version = TALLY_BACKEND_VERSION,
                                 .name = "threaded",
                                 .flags = TALLY_BACKEND_ALIASING,
                                 .allocate = allocate,
                                 .free = free_segment,
                                 .memory_info = memory_info,
                                 .reserve = reserve,
                                 .unreserve = unreserve,
                                 .create = create,
                                 .release = release,
                                 .map = map,
                                 .unmap = unmap,
                                 .set_access = set_access,
                                 .event_create = event_create,
                                 .event_destroy = event_destroy,
                                 .event_record = event_record,
                                 .event_query = event_query,
                                 .event_synchronize = event_synchronize,
                                 .stream_wait = setup->lacks_stream_wait ? NULL : stream_wait,
                                 .synchronize_device =
                                     setup->lacks_synchronize_device ? NULL : synchronize_device};
    threaded self;
    assert_ok(tally_device_open(&table, &self.device));
    assert_ok(tally_default_allocator(self.device, &self.pool));
    assert_ok(tally_configure(self.pool, setup->options));
    return self;
}

void threaded_close(const threaded *self) {
    for (size_t i = 0; i < THREADED_STREAMS; i++)
        threaded_let_go(stream_number(i));
    synchronize_device(NULL);
    assert_ok(tally_verify(self->pool));
    assert_ok(tally_device_close(self->device));
    assert_is(device.used, 0);
    LOCKED(device.is_closing = true; pthread_cond_broadcast(&changed));
    for (size_t i = 0; i < THREADED_STREAMS; i++)
        pthread_join(device.streams[i].thread, NULL);
    alarm(0);
}
