/* Memory and copies. */
#include "runtime.h"

#include <string.h>

/* PyTorch calls this during a capture, which the driver's model forbids only to be careful. */
cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    enum cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    const cudaError_t error = ON_DEVICE(cuMemGetInfo(free_bytes, total_bytes));
    cudaThreadExchangeStreamCaptureMode(&mode);
    return error;
}

cudaError_t cudaMalloc(void **pointer, size_t size) {
    *pointer = NULL;
    return ON_DEVICE(size > 0 ? cuMemAlloc((CUdeviceptr *)pointer, size) : 0);
}

cudaError_t cudaFree(void *pointer) {
    standin_run_all();
    return ON_DEVICE(pointer != NULL ? cuMemFree((CUdeviceptr)pointer) : 0);
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags) {
    return ON_DEVICE(cuMemHostAlloc(pointer, size, flags));
}

cudaError_t cudaFreeHost(void *pointer) {
    standin_run_all();
    return ON_DEVICE(cuMemFreeHost(pointer));
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer) {
    return ON_DEVICE(cuIpcGetMemHandle((CUipcMemHandle *)handle, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned flags) {
    CUipcMemHandle same;
    memcpy(&same, &handle, sizeof same);
    return ON_DEVICE(cuIpcOpenMemHandle((CUdeviceptr *)pointer, same, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer) {
    standin_run_all();
    return ON_DEVICE(cuIpcCloseMemHandle((CUdeviceptr)pointer));
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes,
                                     const void *pointer) {
    const int place = standin_place_of(pointer);
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    if (place == STANDIN_PINNED)
        attributes->type = cudaMemoryTypeHost;
    else if (place != STANDIN_NO_DEVICE)
        *attributes = (struct cudaPointerAttributes){
            .type = cudaMemoryTypeDevice, .device = place, .devicePointer = (void *)pointer};
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *pointer, int byte, size_t size, cudaStream_t stream) {
    return ON_DEVICE(cuMemsetD8Async((CUdeviceptr)pointer, (unsigned char)byte, size, stream));
}

/* Between devices that are not peers, this copies plain allocations and refuses mapped memory. */
cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
    if (kind == cudaMemcpyDeviceToDevice && standin_is_plain(target) && standin_is_plain(source) &&
        standin_place_of(target) != standin_place_of(source))
        return cudaMemcpyPeerAsync(target, standin_place_of(target), source,
                                   standin_place_of(source), size, stream);
    return ON_DEVICE(cuMemcpyAsync((CUdeviceptr)target, (CUdeviceptr)source, size, stream));
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t size, enum cudaMemcpyKind kind) {
    const cudaError_t error = cudaMemcpyAsync(target, source, size, kind, NULL);
    return error != cudaSuccess ? error : cudaStreamSynchronize(NULL);
}

typedef struct peer_copy {
    void *target;
    const void *source;
    size_t size;
} peer_copy;

static void copy_across(void *memory, uint64_t size, const void *argument) {
    (void)memory, (void)size;
    const peer_copy *copy = argument;
    memcpy(copy->target, copy->source, copy->size);
}

/* This one needs no access. */
cudaError_t cudaMemcpyPeerAsync(void *target, int target_device, const void *source,
                                int source_device, size_t size, cudaStream_t stream) {
    if (standin_place_of(target) != target_device || standin_place_of(source) != source_device)
        return runtime_result(cudaErrorInvalidValue);
    const peer_copy copy = {target, source, size};
    return ON_DEVICE(standin_launch(stream, copy_across, NULL, 0, &copy, sizeof copy));
}
