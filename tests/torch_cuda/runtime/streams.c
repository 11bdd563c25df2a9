/* Streams, events and graphs. */
#include "runtime.h"

/* Work here takes no time, so a test that needs the host to wait gives a function that does. */
void (*standin_before_synchronize)(void);

cudaError_t cudaDeviceSynchronize(void) {
    if (standin_before_synchronize != NULL)
        standin_before_synchronize();
    standin_run_all();
    return ON_DEVICE(cuStreamSynchronize(NULL));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    return ON_DEVICE(cuStreamCreate(stream, flags));
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *stream, unsigned flags, int priority) {
    (void)priority;
    return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) {
    return cudaStreamCreateWithFlags(stream, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    return ON_DEVICE(cuStreamDestroy(stream));
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    return ON_DEVICE(cuStreamSynchronize(stream));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
    return ON_DEVICE(cuStreamWaitEvent(stream, event, flags));
}

/* ---- Events ---- */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
    return ON_DEVICE(cuEventCreate(event, flags));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    return ON_DEVICE(cuEventDestroy(event));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    return ON_DEVICE(cuEventRecord(event, stream));
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
    (void)flags;
    return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    return ON_DEVICE(cuEventQuery(event));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    return ON_DEVICE(cuEventSynchronize(event));
}

/* Any time will do, as long as it can be divided by. */
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    const cudaError_t error = cudaEventQuery(start);
    *milliseconds = 1;
    return error != cudaSuccess ? error : cudaEventQuery(end);
}

/* Queues are not shared between processes, so an event is finished before it leaves its own. */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event) {
    *handle = (cudaIpcEventHandle_t){{0}};
    return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle) {
    (void)handle;
    return cudaEventCreateWithFlags(event, 0);
}

/* ---- Graphs ---- */

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode) {
    return ON_DEVICE(cuThreadExchangeStreamCaptureMode((CUstreamCaptureMode *)mode));
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) {
    return ON_DEVICE(standin_begin_capture(stream, (int)mode));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    return ON_DEVICE(standin_end_capture(stream, (void **)graph));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return ON_DEVICE(cuStreamIsCapturing(stream, (CUstreamCaptureStatus *)status));
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status,
                                     unsigned long long *id, cudaGraph_t *graph,
                                     const cudaGraphNode_t **nodes,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **edges,
#endif
                                     size_t *node_count) {
    const cudaError_t error = cudaStreamIsCapturing(stream, status);
    void *captured = standin_graph_of(stream);
    if (id != NULL)
        *id = (uintptr_t)captured;
    if (graph != NULL)
        *graph = captured;
    if (nodes != NULL)
        *nodes = NULL;
#if CUDART_VERSION >= 13000
    if (edges != NULL)
        *edges = NULL;
#endif
    if (node_count != NULL)
        *node_count = 0;
    return error;
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) {
    (void)graph, (void)nodes;
    *count = 1; /* PyTorch warns of an empty graph */
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *runnable, cudaGraph_t graph,
                                 unsigned long long flags) {
    (void)flags;
    *runnable = (cudaGraphExec_t)graph;
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *runnable, cudaGraph_t graph,
                                          unsigned long long flags) {
    return cudaGraphInstantiate(runnable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
    return ON_DEVICE(standin_launch_graph(runnable, stream));
}
