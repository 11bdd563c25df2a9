/* Streams and events. All work is done when it is submitted, except what a benchmark says it has
 * launched. Waits and queries take no lock: some allocators make them on every free, and only
 * replays, which have one thread, launch any work. */
#include "dry_run/driver/driver.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A created stream's handle holds a serial number, its flags and its priority, so it needs no
 * record. The bits that hold its place in th_standin.last_launch are 0. */
enum { FLAG_SHIFT = 20, PRIORITY_SHIFT = 21, SERIAL_SHIFT = 24, GREATEST_PRIORITY = -5 };

/* A point in the work of one stream. */
typedef struct mark {
    size_t stream;
    uint64_t time;
} mark;

typedef struct event {
    mark point;
    uint64_t capture;
} event;

static uint64_t waited_until[TH_STANDIN_MAX_STREAMS], all_waited_until;

static mark latest(th_cu_stream stream) {
    const size_t index = th_standin_stream_index(stream) % TH_STANDIN_MAX_STREAMS;
    return (mark){index, th_standin.last_launch[index]};
}

static bool is_done(mark point) {
    return point.time <= waited_until[point.stream] || point.time <= all_waited_until ||
           th_standin.now - point.time >= th_standin.lag;
}

static int wait_for(mark point) {
    if (!is_done(point)) {
        th_standin.counts.host_waits++;
        waited_until[point.stream] = point.time;
    }
    return 0;
}

/* The latest launch nearly always has the answer, so the cost does not grow with the streams. */
static bool is_busy(void) {
    if (th_standin.lag == 0)
        return false;
    for (uint32_t i = 0; i < TH_STANDIN_MAX_STREAMS; i++)
        if (!is_done(latest(th_standin_stream(th_standin.last_stream + i))))
            return true;
    return false;
}

int cuCtxSynchronize(void) {
    if (all_waited_until != th_standin.now) {
        th_standin.counts.host_waits += is_busy();
        all_waited_until = th_standin.now;
    }
    return 0;
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    if (least != NULL)
        *least = 0;
    if (greatest != NULL)
        *greatest = GREATEST_PRIORITY;
    return 0;
}

int cuStreamCreateWithPriority(th_cu_stream *stream, unsigned flags, int priority) {
    static _Atomic uintptr_t serial;
    const int urgency = priority > 0                   ? 0
                        : priority < GREATEST_PRIORITY ? -GREATEST_PRIORITY
                                                       : -priority;
    *stream = (th_cu_stream)(++serial << SERIAL_SHIFT | (uintptr_t)urgency << PRIORITY_SHIFT |
                             (flags & TH_CU_STREAM_NON_BLOCKING) << FLAG_SHIFT);
    return 0;
}

int cuStreamCreate(th_cu_stream *stream, unsigned flags) {
    return cuStreamCreateWithPriority(stream, flags, 0);
}

int cuStreamDestroy_v2(th_cu_stream stream) {
    return th_standin_stream_index(stream) != 0 ? 0 : TH_CUDA_ERROR_INVALID_HANDLE;
}

int cuStreamGetPriority(th_cu_stream stream, int *priority) {
    *priority = -(int)((uintptr_t)stream % (1U << SERIAL_SHIFT) >> PRIORITY_SHIFT);
    return 0;
}

int cuStreamGetFlags(th_cu_stream stream, unsigned *flags) {
    *flags = (uintptr_t)stream >> FLAG_SHIFT & TH_CU_STREAM_NON_BLOCKING;
    return 0;
}

int cuStreamQuery(th_cu_stream stream) {
    return is_done(latest(stream)) ? 0 : TH_CUDA_ERROR_NOT_READY;
}

/* A program that reads a value during a capture fails on a card, so it must here. */
int cuStreamSynchronize(th_cu_stream stream) {
    if (th_standin_capture_of(stream) != 0)
        return TH_CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return wait_for(latest(stream));
}

int cuStreamWaitEvent(th_cu_stream stream, th_cu_event handle, unsigned flags) {
    (void)flags;
    const event *awaited = handle;
    const mark own = latest(stream);
    if (awaited->point.time > own.time && !is_done(awaited->point))
        th_standin.last_launch[own.stream] = awaited->point.time;
    if (awaited->capture != 0)
        th_standin_join_capture(stream, awaited->capture);
    return 0;
}

static void call_host(const th_standin_work *work) {
    work->function((void *)(uintptr_t)work->source);
}

int cuLaunchHostFunc(th_cu_stream stream, th_cu_host_function function, void *argument) {
    return th_standin_submit(
        stream,
        (th_standin_work){.run = call_host, .source = (uintptr_t)argument, .function = function});
}

int cuStreamAddCallback(th_cu_stream stream, th_cu_stream_callback callback, void *argument,
                        unsigned flags) {
    (void)flags;
    const int code = cuStreamSynchronize(stream);
    if (code == 0)
        callback(stream, 0, argument);
    return code;
}

/* ---- Events ---- */

int cuEventCreate(th_cu_event *handle, unsigned flags) {
    (void)flags;
    *handle = th_standin_record(sizeof(event));
    return 0;
}

int cuEventDestroy_v2(th_cu_event handle) {
    free(handle);
    return 0;
}

int cuEventRecord(th_cu_event handle, th_cu_stream stream) {
    *(event *)handle = (event){latest(stream), th_standin_capture_of(stream)};
    return 0;
}

int cuEventQuery(th_cu_event handle) {
    return is_done(((event *)handle)->point) ? 0 : TH_CUDA_ERROR_NOT_READY;
}

int cuEventSynchronize(th_cu_event handle) {
    return wait_for(((event *)handle)->point);
}

/* Programs divide by the time, and autotuners repeat a kernel until enough of it has passed. */
int cuEventElapsedTime_v2(float *milliseconds, th_cu_event start, th_cu_event end) {
    (void)start, (void)end;
    TH_DRY_NOTE_ONCE("The program timed work on the GPU, and every such time was 1 ms. "
                     "Whatever chooses by speed, as autotuning does, may choose "
                     "otherwise on a card.");
    *milliseconds = 1;
    return 0;
}

TH_DRY_DEFINE(int, cuEventElapsedTime, float *milliseconds, th_cu_event start, th_cu_event end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}

/* Every event has happened by the time that another process sees it. */
int cuIpcGetEventHandle(th_cu_ipc_event *shared, th_cu_event handle) {
    *shared = (th_cu_ipc_event){{0}};
    return cuEventSynchronize(handle);
}

int cuIpcOpenEventHandle(th_cu_event *handle, th_cu_ipc_event shared) {
    (void)shared;
    return cuEventCreate(handle, 0);
}
