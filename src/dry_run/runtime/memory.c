/* Memory and copies. */
#include "dry_run/order.h"
#include "dry_run/runtime/runtime.h"

static th_cu_address address_of(const void *pointer) {
    return (uintptr_t)pointer;
}

/* PyTorch calls this during a capture, which the strict driver forbids only to be careful. */
static int get_info(size_t *free_bytes, size_t *total_bytes) {
    th_cu_capture_mode mode = TH_CU_STREAM_CAPTURE_MODE_RELAXED;
    (void)cuThreadExchangeStreamCaptureMode(&mode);
    const int code = cuMemGetInfo_v2(free_bytes, total_bytes);
    (void)cuThreadExchangeStreamCaptureMode(&mode);
    return code;
}

TH_RUNTIME(cudaMemGetInfo, size_t *free_bytes, size_t *total_bytes) {
    return TH_ON_DEVICE(get_info(free_bytes, total_bytes));
}

TH_RUNTIME(cudaMalloc, void **pointer, size_t size) {
    th_cu_address address = 0;
    const int code = TH_ON_DEVICE(size > 0 ? cuMemAlloc_v2(&address, size) : 0);
    *pointer = (void *)(uintptr_t)address;
    return code;
}

/* The runtime's ways to give memory back all wait for the device first. */
#define AFTER_ALL_WORK(call) TH_ON_DEVICE(((void)cuCtxSynchronize(), (call)))

TH_RUNTIME(cudaFree, void *pointer) {
    return pointer != NULL ? AFTER_ALL_WORK(cuMemFree_v2(address_of(pointer))) : TH_ON_DEVICE(0);
}

TH_RUNTIME(cudaHostAlloc, void **pointer, size_t size, unsigned flags) {
    return TH_ON_DEVICE(cuMemHostAlloc(pointer, size, flags));
}

TH_RUNTIME(cudaMallocHost, void **pointer, size_t size) {
    return cudaHostAlloc(pointer, size, 0);
}

TH_RUNTIME(cudaFreeHost, void *pointer) {
    return pointer != NULL ? AFTER_ALL_WORK(cuMemFreeHost(pointer)) : 0;
}

TH_RUNTIME(cudaHostRegister, void *pointer, size_t size, unsigned flags) {
    return TH_ON_DEVICE(cuMemHostRegister_v2(pointer, size, flags));
}

TH_RUNTIME(cudaHostUnregister, void *pointer) {
    return TH_ON_DEVICE(cuMemHostUnregister(pointer));
}

TH_RUNTIME(cudaHostGetDevicePointer, void **on_device, void *pointer, unsigned flags) {
    (void)flags;
    return TH_ON_DEVICE(cuPointerGetAttribute(on_device, TH_CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                                              address_of(pointer)));
}

TH_RUNTIME(cudaIpcGetMemHandle, th_cu_ipc_handle *handle, void *pointer) {
    return TH_ON_DEVICE(cuIpcGetMemHandle(handle, address_of(pointer)));
}

TH_RUNTIME(cudaIpcOpenMemHandle, void **pointer, th_cu_ipc_handle handle, unsigned flags) {
    th_cu_address address = 0;
    const int code = TH_ON_DEVICE(cuIpcOpenMemHandle_v2(&address, handle, flags));
    *pointer = (void *)(uintptr_t)address;
    return code;
}

TH_RUNTIME(cudaIpcCloseMemHandle, void *pointer) {
    return AFTER_ALL_WORK(cuIpcCloseMemHandle(address_of(pointer)));
}

TH_RUNTIME(cudaPointerGetAttributes, th_pointer_attributes *found, const void *pointer) {
    th_cu_pointer_attribute asked[] = {
        TH_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, TH_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        TH_CU_POINTER_ATTRIBUTE_DEVICE_POINTER, TH_CU_POINTER_ATTRIBUTE_HOST_POINTER};
    void *values[] = {&found->type, &found->device, &found->device_pointer, &found->host_pointer};
    return TH_ON_DEVICE(
        cuPointerGetAttributes(sizeof asked / sizeof *asked, asked, values, address_of(pointer)));
}

/* The driver's pools have rules of their own, which are not published. */
static int stop_at_pools(void) {
    th_dry_stop("The program allocates with cudaMallocAsync, whose pools a dry run cannot predict. "
                "If PYTORCH_CUDA_ALLOC_CONF or PYTORCH_ALLOC_CONF has backend:cudaMallocAsync, "
                "take that out.");
}

TH_RUNTIME(cudaDeviceGetDefaultMemPool, void **pool, int device) {
    (void)pool, (void)device;
    return stop_at_pools();
}

TH_RUNTIME(cudaMallocAsync, void **pointer, size_t size, th_cu_stream stream) {
    (void)pointer, (void)size, (void)stream;
    return stop_at_pools();
}

/* ---- Copies and fills ---- */

static int and_wait(int code) {
    return code != 0 ? code : TH_ON_DEVICE(cuStreamSynchronize(NULL));
}

TH_RUNTIME(cudaMemsetAsync, void *pointer, int byte, size_t size, th_cu_stream stream) {
    return TH_ON_DEVICE(cuMemsetD8Async(address_of(pointer), (unsigned char)byte, size, stream));
}

TH_RUNTIME(cudaMemset, void *pointer, int byte, size_t size) {
    return cudaMemsetAsync(pointer, byte, size, NULL);
}

TH_RUNTIME(cudaMemcpyPeerAsync, void *target, int target_device, const void *source,
           int source_device, size_t size, th_cu_stream stream) {
    th_cu_context to = NULL, from = NULL;
    int code = th_runtime_context(target_device, &to);
    code = code != 0 ? code : th_runtime_context(source_device, &from);
    return TH_ON_DEVICE(code != 0 ? code
                                  : cuMemcpyPeerAsync(address_of(target), to, address_of(source),
                                                      from, size, stream));
}

TH_RUNTIME(cudaMemcpyAsync, void *target, const void *source, size_t size, int kind,
           th_cu_stream stream) {
    (void)kind;
    return TH_ON_DEVICE(cuMemcpyAsync(address_of(target), address_of(source), size, stream));
}

TH_RUNTIME(cudaMemcpy, void *target, const void *source, size_t size, int kind) {
    return and_wait(cudaMemcpyAsync(target, source, size, kind, NULL));
}

TH_RUNTIME(cudaMemcpy2DAsync, void *target, size_t target_pitch, const void *source,
           size_t source_pitch, size_t width, size_t height, int kind, th_cu_stream stream) {
    int code = 0;
    for (size_t row = 0; row < height && code == 0; row++)
        code = cudaMemcpyAsync((char *)target + row * target_pitch,
                               (const char *)source + row * source_pitch, width, kind, stream);
    return code;
}
