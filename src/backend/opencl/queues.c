/* Command queues as streams, and markers as events. */
#include "backend/opencl/state.h"

#include <stdlib.h>
#include <string.h>

/* A cl_event stands for one command and cannot be recorded again, so our event holds the latest. */
typedef struct marker_slot {
    const void *tag;
    th_cl_event marker; /* NULL until the first record */
} marker_slot;

static const char slot_tag;

/* tally_free_after brings the caller's own cl_event. The loader has each OpenCL object start with a
 * pointer to its driver's functions, which is never our tag. */
static th_cl_event marker_of(void *event) {
    const void *first_word = NULL;
    memcpy(&first_word, event, sizeof first_word);
    return first_word == &slot_tag ? ((marker_slot *)event)->marker : event;
}

static th_cl_queue queue_of(void *context, tally_stream stream) {
    return stream != NULL ? stream : ((th_opencl *)context)->default_queue;
}

static tally_status event_create(void *context, void **event) {
    (void)context;
    marker_slot *slot = malloc(sizeof *slot);
    if (slot == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    *slot = (marker_slot){.tag = &slot_tag};
    *event = slot;
    return TALLY_OK;
}

static void replace_marker(marker_slot *slot, th_cl_event marker) {
    if (slot->marker != NULL)
        (void)th_cl.clReleaseEvent(slot->marker);
    slot->marker = marker;
}

static tally_status event_destroy(void *context, void *event) {
    (void)context;
    replace_marker(event, NULL);
    free(event);
    return TALLY_OK;
}

/* A driver may hold commands back until a flush, and polling is not one. */
static tally_status event_record(void *context, void *event, tally_stream stream) {
    th_cl_queue queue = queue_of(context, stream);
    th_cl_event marker = NULL;
    TH_TRY(TH_CL(clEnqueueMarkerWithWaitList, queue, 0, NULL, &marker));
    const tally_status status = TH_CL(clFlush, queue);
    if (status == TALLY_OK)
        replace_marker(event, marker);
    else
        (void)th_cl.clReleaseEvent(marker);
    return status;
}

static tally_status event_query(void *context, void *event, int32_t *done) {
    (void)context;
    th_cl_event marker = marker_of(event);
    int32_t state = TH_CL_COMPLETE;
    if (marker != NULL)
        TH_TRY(TH_CL_GET(clGetEventInfo, marker, TH_CL_EVENT_COMMAND_EXECUTION_STATUS, &state));
    *done = state == TH_CL_COMPLETE;
    return state < 0 ? th_cl_result("a queued command", state) : TALLY_OK;
}

static tally_status event_synchronize(void *context, void *event) {
    (void)context;
    th_cl_event marker = marker_of(event);
    return marker != NULL ? TH_CL(clWaitForEvents, 1, &marker) : TALLY_OK;
}

/* A queue may wait only for a command that has been flushed. A user event has no queue. */
static tally_status flush_source_of(th_cl_event event) {
    int32_t state = TH_CL_COMPLETE;
    th_cl_queue source = NULL;
    TH_TRY(TH_CL_GET(clGetEventInfo, event, TH_CL_EVENT_COMMAND_EXECUTION_STATUS, &state));
    /* Only a command that is still queued keeps its queue alive. */
    if (state == TH_CL_QUEUED)
        TH_TRY(TH_CL_GET(clGetEventInfo, event, TH_CL_EVENT_COMMAND_QUEUE, &source));
    return source != NULL ? TH_CL(clFlush, source) : TALLY_OK;
}

static tally_status stream_wait(void *context, tally_stream stream, void *event) {
    th_cl_event marker = marker_of(event);
    if (marker == NULL)
        return TALLY_OK;
    TH_TRY(flush_source_of(marker));
    return TH_CL(clEnqueueBarrierWithWaitList, queue_of(context, stream), 1, &marker, NULL);
}

tally_status th_opencl_create_queue(const th_opencl *self, th_cl_queue *queue) {
    int32_t code = 0;
    *queue = th_cl.clCreateCommandQueueWithProperties(self->context, self->device, NULL, &code);
    return th_cl_result("clCreateCommandQueueWithProperties", code);
}

static tally_status stream_create(void *context, tally_stream *stream) {
    th_cl_queue queue = NULL;
    TH_TRY(th_opencl_create_queue(context, &queue));
    *stream = queue;
    return TALLY_OK;
}

static tally_status stream_destroy(void *context, tally_stream stream) {
    (void)context;
    return TH_CL(clReleaseCommandQueue, stream);
}

static tally_status fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    return TH_CL(clEnqueueSVMMemFill, queue_of(context, stream), th_pointer_to(address), &byte,
                 sizeof byte, size, 0, NULL, NULL);
}

static tally_status copy(void *context, tally_stream stream, uint64_t target, uint64_t source,
                         uint64_t size) {
    return TH_CL(clEnqueueSVMMemcpy, queue_of(context, stream), false, th_pointer_to(target),
                 th_pointer_to(source), size, 0, NULL, NULL);
}

static tally_status read_back(void *context, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    return TH_CL(clEnqueueSVMMemcpy, queue_of(context, stream), true, target, th_pointer_to(source),
                 size, 0, NULL, NULL);
}

void th_opencl_add_queues(tally_backend *backend) {
    backend->event_create = event_create;
    backend->event_destroy = event_destroy;
    backend->event_record = event_record;
    backend->event_query = event_query;
    backend->event_synchronize = event_synchronize;
    backend->stream_wait = stream_wait;
    backend->stream_create = stream_create;
    backend->stream_destroy = stream_destroy;
    backend->fill = fill;
    backend->copy = copy;
    backend->read = read_back;
}
