/* Streams, events and graphs. */
#include "dry_run/runtime/runtime.h"

TH_RUNTIME(cudaDeviceSynchronize, void) {
    return TH_ON_DEVICE(cuCtxSynchronize());
}

TH_RUNTIME(cudaDeviceGetStreamPriorityRange, int *least, int *greatest) {
    return TH_ON_DEVICE(cuCtxGetStreamPriorityRange(least, greatest));
}

TH_RUNTIME(cudaStreamCreateWithPriority, th_cu_stream *stream, unsigned flags, int priority) {
    return TH_ON_DEVICE(cuStreamCreateWithPriority(stream, flags, priority));
}

TH_RUNTIME(cudaStreamCreateWithFlags, th_cu_stream *stream, unsigned flags) {
    return TH_ON_DEVICE(cuStreamCreate(stream, flags));
}

TH_RUNTIME(cudaStreamCreate, th_cu_stream *stream) {
    return cudaStreamCreateWithFlags(stream, 0);
}

TH_RUNTIME(cudaStreamDestroy, th_cu_stream stream) {
    return TH_ON_DEVICE(cuStreamDestroy_v2(stream));
}

TH_RUNTIME(cudaStreamGetPriority, th_cu_stream stream, int *priority) {
    return TH_ON_DEVICE(cuStreamGetPriority(stream, priority));
}

TH_RUNTIME(cudaStreamGetFlags, th_cu_stream stream, unsigned *flags) {
    return TH_ON_DEVICE(cuStreamGetFlags(stream, flags));
}

TH_RUNTIME(cudaStreamQuery, th_cu_stream stream) {
    return TH_ON_DEVICE(cuStreamQuery(stream));
}

TH_RUNTIME(cudaStreamSynchronize, th_cu_stream stream) {
    return TH_ON_DEVICE(cuStreamSynchronize(stream));
}

TH_RUNTIME(cudaStreamWaitEvent, th_cu_stream stream, th_cu_event event, unsigned flags) {
    return TH_ON_DEVICE(cuStreamWaitEvent(stream, event, flags));
}

TH_RUNTIME(cudaStreamAddCallback, th_cu_stream stream, th_cu_stream_callback callback,
           void *argument, unsigned flags) {
    return TH_ON_DEVICE(cuStreamAddCallback(stream, callback, argument, flags));
}

TH_RUNTIME(cudaLaunchHostFunc, th_cu_stream stream, th_cu_host_function function, void *argument) {
    return TH_ON_DEVICE(cuLaunchHostFunc(stream, function, argument));
}

/* ---- Events ---- */

TH_RUNTIME(cudaEventCreateWithFlags, th_cu_event *event, unsigned flags) {
    return TH_ON_DEVICE(cuEventCreate(event, flags));
}

TH_RUNTIME(cudaEventCreate, th_cu_event *event) {
    return cudaEventCreateWithFlags(event, 0);
}

TH_RUNTIME(cudaEventDestroy, th_cu_event event) {
    return TH_ON_DEVICE(cuEventDestroy_v2(event));
}

TH_RUNTIME(cudaEventRecord, th_cu_event event, th_cu_stream stream) {
    return TH_ON_DEVICE(cuEventRecord(event, stream));
}

TH_RUNTIME(cudaEventRecordWithFlags, th_cu_event event, th_cu_stream stream, unsigned flags) {
    (void)flags;
    return cudaEventRecord(event, stream);
}

TH_RUNTIME(cudaEventQuery, th_cu_event event) {
    return TH_ON_DEVICE(cuEventQuery(event));
}

TH_RUNTIME(cudaEventSynchronize, th_cu_event event) {
    return TH_ON_DEVICE(cuEventSynchronize(event));
}

TH_RUNTIME(cudaEventElapsedTime, float *milliseconds, th_cu_event start, th_cu_event end) {
    return TH_ON_DEVICE(cuEventElapsedTime_v2(milliseconds, start, end));
}

TH_RUNTIME(cudaIpcGetEventHandle, th_cu_ipc_event *handle, th_cu_event event) {
    return TH_ON_DEVICE(cuIpcGetEventHandle(handle, event));
}

TH_RUNTIME(cudaIpcOpenEventHandle, th_cu_event *event, th_cu_ipc_event handle) {
    return TH_ON_DEVICE(cuIpcOpenEventHandle(event, handle));
}

/* ---- Graphs ---- */

TH_RUNTIME(cudaThreadExchangeStreamCaptureMode, th_cu_capture_mode *mode) {
    return TH_ON_DEVICE(cuThreadExchangeStreamCaptureMode(mode));
}

TH_RUNTIME(cudaStreamBeginCapture, th_cu_stream stream, th_cu_capture_mode mode) {
    return TH_ON_DEVICE(cuStreamBeginCapture_v2(stream, mode));
}

TH_RUNTIME(cudaStreamEndCapture, th_cu_stream stream, th_cu_graph *graph) {
    return TH_ON_DEVICE(cuStreamEndCapture(stream, graph));
}

TH_RUNTIME(cudaStreamIsCapturing, th_cu_stream stream, th_cu_capture_status *status) {
    return TH_ON_DEVICE(cuStreamIsCapturing(stream, status));
}

TH_RUNTIME(cudaStreamGetCaptureInfo_v3, th_cu_stream stream, th_cu_capture_status *status,
           uint64_t *id, th_cu_graph *graph, const th_cu_graph_node **ends,
           const th_cu_edge **edges, size_t *end_count) {
    return TH_ON_DEVICE(
        cuStreamGetCaptureInfo_v3(stream, status, id, graph, ends, edges, end_count));
}

TH_RUNTIME(cudaStreamGetCaptureInfo_v2, th_cu_stream stream, th_cu_capture_status *status,
           uint64_t *id, th_cu_graph *graph, const th_cu_graph_node **ends, size_t *end_count) {
    return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, ends, NULL, end_count);
}

TH_RUNTIME_13(cudaStreamGetCaptureInfo, th_cu_stream stream, th_cu_capture_status *status,
              uint64_t *id, th_cu_graph *graph, const th_cu_graph_node **ends,
              const th_cu_edge **edges, size_t *end_count) {
    return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, ends, edges, end_count);
}

TH_RUNTIME(cudaGraphGetNodes, th_cu_graph graph, th_cu_graph_node *nodes, size_t *count) {
    return TH_ON_DEVICE(cuGraphGetNodes(graph, nodes, count));
}

TH_RUNTIME(cudaGraphInstantiateWithFlags, th_cu_graph_exec *runnable, th_cu_graph graph,
           unsigned long long flags) {
    return TH_ON_DEVICE(cuGraphInstantiateWithFlags(runnable, graph, flags));
}

TH_RUNTIME(cudaGraphInstantiate, th_cu_graph_exec *runnable, th_cu_graph graph,
           unsigned long long flags) {
    return cudaGraphInstantiateWithFlags(runnable, graph, flags);
}

TH_RUNTIME(cudaGraphLaunch, th_cu_graph_exec runnable, th_cu_stream stream) {
    return TH_ON_DEVICE(cuGraphLaunch(runnable, stream));
}

TH_RUNTIME(cudaGraphDestroy, th_cu_graph graph) {
    return TH_ON_DEVICE(cuGraphDestroy(graph));
}

TH_RUNTIME(cudaGraphExecDestroy, th_cu_graph_exec runnable) {
    return TH_ON_DEVICE(cuGraphExecDestroy(runnable));
}

TH_RUNTIME(cudaUserObjectCreate, th_cu_user_object *object, void *pointer,
           th_cu_host_function destroy, unsigned references, unsigned flags) {
    return TH_ON_DEVICE(cuUserObjectCreate(object, pointer, destroy, references, flags));
}

TH_RUNTIME(cudaUserObjectRelease, th_cu_user_object object, unsigned references) {
    return TH_ON_DEVICE(cuUserObjectRelease(object, references));
}

TH_RUNTIME(cudaGraphRetainUserObject, th_cu_graph graph, th_cu_user_object object,
           unsigned references, unsigned flags) {
    return TH_ON_DEVICE(cuGraphRetainUserObject(graph, object, references, flags));
}
