/* The CUDA runtime, as far as PyTorch's and RMM's allocators use it, over the stand-in driver. */
#include "api.h"
#include "stubs.h"

#define SERVES(name, ...)                                                                          \
    STANDIN_API int name(__VA_ARGS__);                                                             \
    int name(__VA_ARGS__)

/* The start of cudaDeviceProp, which is the same in every release. */
typedef struct device_properties {
    char name[256];
    th_cu_uuid uuid;
    char luid[8];
    unsigned luid_node_mask;
    size_t total_bytes;
} device_properties;

SERVES(cudaGetDeviceProperties, device_properties *properties, int device) {
    (void)device;
    *properties = (device_properties){.name = "stand-in", .total_bytes = standin.capacity};
    return 0;
}

SERVES(cudaGetDeviceProperties_v2, device_properties *properties, int device) {
    return cudaGetDeviceProperties(properties, device);
}

SERVES(cudaGetDevice, int *device) {
    *device = 0;
    return 0;
}

SERVES(cudaGetDeviceCount, int *count) {
    return cuDeviceGetCount(count);
}

SERVES(cudaDriverGetVersion, int *version) {
    *version = 13000;
    return 0;
}

SERVES(cudaDeviceGetStreamPriorityRange, int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return 0;
}

SERVES(cudaGetDriverEntryPointByVersion, const char *name, void **function, unsigned version,
       unsigned long long flags, int *result) {
    (void)version, (void)flags;
    *function = standin_entry_point(name);
    if (result != NULL)
        *result = 0;
    return 0;
}

SERVES(cudaMalloc, th_cu_address *address, size_t size) {
    return cuMemAlloc_v2(address, size);
}

SERVES(cudaFree, th_cu_address address) {
    return cuMemFree_v2(address);
}

SERVES(cudaMemGetInfo, size_t *free_bytes, size_t *total_bytes) {
    return cuMemGetInfo_v2(free_bytes, total_bytes);
}

SERVES(cudaDeviceSynchronize, void) {
    return standin_synchronize();
}

SERVES(cudaStreamSynchronize, th_cu_stream stream) {
    return cuStreamSynchronize(stream);
}

SERVES(cudaStreamWaitEvent, th_cu_stream stream, th_cu_event event, unsigned flags) {
    return cuStreamWaitEvent(stream, event, flags);
}

SERVES(cudaStreamIsCapturing, th_cu_stream stream, th_cu_capture_status *status) {
    return cuStreamIsCapturing(stream, status);
}

/* The arguments that follow are filled in only during a capture. */
SERVES(cudaStreamGetCaptureInfo, th_cu_stream stream, th_cu_capture_status *status) {
    return cuStreamIsCapturing(stream, status);
}

SERVES(cudaStreamGetCaptureInfo_v2, th_cu_stream stream, th_cu_capture_status *status) {
    return cuStreamIsCapturing(stream, status);
}

SERVES(cudaEventCreateWithFlags, th_cu_event *event, unsigned flags) {
    return cuEventCreate(event, flags);
}

SERVES(cudaEventDestroy, th_cu_event event) {
    return cuEventDestroy_v2(event);
}

SERVES(cudaEventRecord, th_cu_event event, th_cu_stream stream) {
    return cuEventRecord(event, stream);
}

SERVES(cudaEventQuery, th_cu_event event) {
    return cuEventQuery(event);
}

SERVES(cudaEventSynchronize, th_cu_event event) {
    return cuEventSynchronize(event);
}

STANDIN_API const char *cudaGetErrorString(int code);
const char *cudaGetErrorString(int code) {
    const char *text = NULL;
    (void)cuGetErrorString(code, &text);
    return text;
}

STANDIN_API const char *cudaGetErrorName(int code);
const char *cudaGetErrorName(int code) {
    return cudaGetErrorString(code);
}

SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
