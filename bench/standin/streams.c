/* The driver's streams and events. They take no lock: some peers call them on every free, and only
 * replays, which have one thread, launch any work. */
#include "api.h"

#include <stdlib.h>

/* A point in the work of one stream. */
typedef struct mark {
    size_t stream;
    uint64_t time;
} mark;

static uint64_t waited_until[STANDIN_MAX_STREAMS], all_waited_until;

static mark latest(th_cu_stream stream) {
    const size_t index = (uintptr_t)stream / (uintptr_t)standin_stream(1);
    return (mark){index, standin.last_launch[index]};
}

static bool is_done(mark point) {
    return point.time <= waited_until[point.stream] || point.time <= all_waited_until ||
           standin.now - point.time >= standin.lag;
}

static int wait_for(mark point) {
    if (!is_done(point)) {
        standin.counts.host_waits++;
        waited_until[point.stream] = point.time;
    }
    return 0;
}

/* The latest launch nearly always has the answer, so the cost does not grow with the streams. */
static bool is_busy(void) {
    if (standin.lag == 0 || all_waited_until == standin.now)
        return false;
    for (uint32_t i = 0; i < STANDIN_MAX_STREAMS; i++)
        if (!is_done(latest(standin_stream((standin.last_stream + i) % STANDIN_MAX_STREAMS))))
            return true;
    return false;
}

int standin_synchronize(void) {
    standin.counts.host_waits += is_busy();
    all_waited_until = standin.now;
    return 0;
}

int cuCtxSynchronize(void) {
    return standin_synchronize();
}

int cuEventCreate(th_cu_event *event, unsigned flags) {
    (void)flags;
    *event = calloc(1, sizeof(mark));
    return *event != NULL ? 0 : STANDIN_OUT_OF_MEMORY;
}

int cuEventDestroy_v2(th_cu_event event) {
    free(event);
    return 0;
}

int cuEventRecord(th_cu_event event, th_cu_stream stream) {
    *(mark *)event = latest(stream);
    return 0;
}

int cuEventQuery(th_cu_event event) {
    return is_done(*(mark *)event) ? 0 : STANDIN_NOT_READY;
}

int cuEventSynchronize(th_cu_event event) {
    return wait_for(*(mark *)event);
}

int cuStreamSynchronize(th_cu_stream stream) {
    return wait_for(latest(stream));
}

int cuStreamWaitEvent(th_cu_stream stream, th_cu_event event, unsigned flags) {
    (void)flags;
    const mark own = latest(stream), other = *(mark *)event;
    if (other.time > own.time && !is_done(other))
        standin.last_launch[own.stream] = other.time;
    return 0;
}

int cuStreamIsCapturing(th_cu_stream stream, th_cu_capture_status *status) {
    (void)stream;
    *status = TH_CU_STREAM_CAPTURE_STATUS_NONE;
    return 0;
}
