/* Devices, errors, entry points and kernels. */
#include "runtime.h"

#include <dlfcn.h>
#include <stdio.h>

static _Thread_local int device_of_thread;
static _Thread_local cudaError_t last_error;

void runtime_enter(void) {
    standin_use_device(device_of_thread);
}

int runtime_device(void) {
    return device_of_thread;
}

cudaError_t runtime_result(int code) {
    last_error = code != 0 && code != cudaErrorNotReady ? (cudaError_t)code : last_error;
    return (cudaError_t)code;
}

cudaError_t cudaPeekAtLastError(void) {
    return last_error;
}

cudaError_t cudaGetLastError(void) {
    const cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error) {
    const char *text = NULL;
    cuGetErrorString((CUresult)error, &text);
    return text;
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *version) {
    return cudaDriverGetVersion(version);
}

cudaError_t cudaGetDeviceCount(int *count) {
    const CUresult code = cuInit(0);
    return runtime_result((int)(code != CUDA_SUCCESS ? code : cuDeviceGetCount(count)));
}

cudaError_t cudaGetDevice(int *device) {
    *device = device_of_thread;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
    if (device < 0 || device >= standin_get("devices"))
        return runtime_result(cudaErrorInvalidDevice);
    device_of_thread = device;
    return ON_DEVICE(0);
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device) {
    *properties = (struct cudaDeviceProp){.totalGlobalMem = (size_t)standin_get("capacity"),
                                          .major = 8,
                                          .multiProcessorCount = 108,
                                          .warpSize = 32,
                                          .maxThreadsPerBlock = 1024,
                                          .maxThreadsPerMultiProcessor = 2048,
                                          .maxBlocksPerMultiProcessor = 32,
                                          .maxThreadsDim = {1024, 1024, 64},
                                          .maxGridSize = {INT32_MAX, 65535, 65535},
                                          .regsPerBlock = 65536,
                                          .regsPerMultiprocessor = 65536,
                                          .sharedMemPerBlock = 48 << 10,
                                          .sharedMemPerBlockOptin = 163 << 10,
                                          .sharedMemPerMultiprocessor = 164 << 10,
                                          .unifiedAddressing = 1,
                                          .pciBusID = device};
    snprintf(properties->name, sizeof properties->name, "Stand-in");
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
    (void)attribute, (void)device;
    *value = 1;
    return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can_access, int device, int peer) {
    *can_access = device != peer && standin_get("peer_access") != 0;
    return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    CUcontext context = NULL;
    standin_use_device(peer);
    cuCtxGetCurrent(&context);
    return ON_DEVICE(cuCtxEnablePeerAccess(context, flags));
}

static CUresult not_modelled(void) {
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* PyTorch asks for many functions at once, and gives up if one is missing. */
cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *found) {
    (void)version, (void)flags;
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    char renewed[128];
    snprintf(renewed, sizeof renewed, "%s_v2", name);
    *function = dlsym(driver, renewed);
    *function = *function != NULL ? *function : dlsym(driver, name);
    *function = *function != NULL ? *function : (void *)not_modelled;
    if (found != NULL)
        *found = cudaDriverEntryPointSuccess;
    return cudaSuccess;
}

/* ---- Kernels ---- */

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                             size_t shared_bytes, cudaStream_t stream) {
    (void)kernel, (void)grid, (void)block, (void)arguments, (void)shared_bytes;
    return ON_DEVICE(standin_launch(stream, NULL, NULL, 0, NULL, 0));
}

cudaError_t __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
                               size_t shared_bytes, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *launch, const void *kernel,
                                void **arguments) {
    return cudaLaunchKernel(kernel, launch->gridDim, launch->blockDim, arguments, 0,
                            launch->stream);
}

static _Thread_local cudaStream_t launch_stream;

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void *stream) {
    (void)grid, (void)block, (void)shared_bytes;
    launch_stream = stream;
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_bytes,
                                       cudaStream_t *stream) {
    *grid = *block = (dim3){1, 1, 1};
    *shared_bytes = 0;
    *stream = launch_stream;
    return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    (void)kernel;
    *attributes = (struct cudaFuncAttributes){
        .maxThreadsPerBlock = 1024, .numRegs = 32, .ptxVersion = 80, .binaryVersion = 80};
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
                                                                   int threads, size_t shared_bytes,
                                                                   unsigned flags) {
    (void)kernel, (void)threads, (void)shared_bytes, (void)flags;
    *blocks = 2;
    return cudaSuccess;
}
