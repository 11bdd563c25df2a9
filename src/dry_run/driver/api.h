/* What the stand-in needs of CUDA's driver API beyond what the backend declares. A test checks
 * every line against NVIDIA's cuda.h. */
#ifndef TH_DRY_RUN_DRIVER_API_H
#define TH_DRY_RUN_DRIVER_API_H

#include "backend/cuda/api.h"
#include "dry_run/define.h"

typedef void *th_cu_graph, *th_cu_graph_exec, *th_cu_graph_node, *th_cu_module, *th_cu_function;
typedef int th_cu_function_attribute, th_cu_pointer_attribute, th_cu_limit, th_cu_lookup_result;
typedef void *th_cu_user_object, *th_cu_kernel;
typedef void th_cu_edge;
typedef void (*th_cu_host_function)(void *);
typedef void (*th_cu_stream_callback)(th_cu_stream, th_cu_result, void *);

typedef struct th_cu_ipc_event {
    unsigned char bytes[64];
} th_cu_ipc_event;

/* The runtime's cudaLaunchConfig_t has the stream at the same place. */
typedef struct th_cu_launch {
    unsigned grid[3], block[3], shared_bytes;
    th_cu_stream stream;
    void *attributes;
    unsigned attribute_count;
} th_cu_launch;

#define TH_DRY_CONSTANTS(X)                                                                        \
    X(CUDA_ERROR_INVALID_DEVICE, 101)                                                              \
    X(CUDA_ERROR_NO_BINARY_FOR_GPU, 209)                                                           \
    X(CUDA_ERROR_INVALID_HANDLE, 400)                                                              \
    X(CUDA_ERROR_ILLEGAL_STATE, 401)                                                               \
    X(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)                                              \
    X(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED, 713)                                                  \
    X(CUDA_ERROR_NOT_SUPPORTED, 801)                                                               \
    X(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)                                                  \
    X(CU_STREAM_CAPTURE_STATUS_ACTIVE, 1)                                                          \
    X(CU_STREAM_CAPTURE_MODE_RELAXED, 2)                                                           \
    X(CU_DEVICE_INVALID, -2)                                                                       \
    X(CU_TENSOR_MAP_NUM_QWORDS, 16)                                                                \
    X(CU_GRAPH_USER_OBJECT_MOVE, 1)                                                                \
    X(CU_MEMORYTYPE_HOST, 1)                                                                       \
    X(CU_MEMORYTYPE_DEVICE, 2)                                                                     \
    X(CU_POINTER_ATTRIBUTE_CONTEXT, 1)                                                             \
    X(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 2)                                                         \
    X(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, 3)                                                      \
    X(CU_POINTER_ATTRIBUTE_HOST_POINTER, 4)                                                        \
    X(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, 9)                                                      \
    X(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 0)                                                  \
    X(CU_FUNC_ATTRIBUTE_NUM_REGS, 4)                                                               \
    X(CU_FUNC_ATTRIBUTE_PTX_VERSION, 5)                                                            \
    X(CU_FUNC_ATTRIBUTE_BINARY_VERSION, 6)                                                         \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8)

enum { TH_DRY_CONSTANTS(TH_CUDA_ENUMERATOR) };

#define TH_DRY_FUNCTIONS(X)                                                                        \
    X(cuDriverGetVersion, int *)                                                                   \
    X(cuGetProcAddress_v2, const char *, void **, int, uint64_t, th_cu_lookup_result *)            \
    X(cuDeviceGetName, char *, int, int)                                                           \
    X(cuDeviceTotalMem_v2, size_t *, int)                                                          \
    X(cuDeviceCanAccessPeer, int *, int, int)                                                      \
    X(cuDevicePrimaryCtxGetState, int, unsigned *, int *)                                          \
    X(cuCtxSetCurrent, th_cu_context)                                                              \
    X(cuCtxGetDevice, int *)                                                                       \
    X(cuCtxGetLimit, size_t *, th_cu_limit)                                                        \
    X(cuCtxSetLimit, th_cu_limit, size_t)                                                          \
    X(cuCtxGetStreamPriorityRange, int *, int *)                                                   \
    X(cuMemGetAddressRange_v2, th_cu_address *, size_t *, th_cu_address)                           \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                              \
    X(cuMemHostUnregister, void *)                                                                 \
    X(cuPointerGetAttribute, void *, th_cu_pointer_attribute, th_cu_address)                       \
    X(cuPointerGetAttributes, unsigned, th_cu_pointer_attribute *, void **, th_cu_address)         \
    X(cuMemcpyPeerAsync, th_cu_address, th_cu_context, th_cu_address, th_cu_context, size_t,       \
      th_cu_stream)                                                                                \
    X(cuMemsetD32Async, th_cu_address, unsigned, size_t, th_cu_stream)                             \
    X(cuStreamCreateWithPriority, th_cu_stream *, unsigned, int)                                   \
    X(cuStreamGetPriority, th_cu_stream, int *)                                                    \
    X(cuStreamGetFlags, th_cu_stream, unsigned *)                                                  \
    X(cuStreamQuery, th_cu_stream)                                                                 \
    X(cuStreamAddCallback, th_cu_stream, th_cu_stream_callback, void *, unsigned)                  \
    X(cuLaunchHostFunc, th_cu_stream, th_cu_host_function, void *)                                 \
    X(cuEventElapsedTime_v2, float *, th_cu_event, th_cu_event)                                    \
    X(cuIpcGetEventHandle, th_cu_ipc_event *, th_cu_event)                                         \
    X(cuIpcOpenEventHandle, th_cu_event *, th_cu_ipc_event)                                        \
    X(cuStreamBeginCapture_v2, th_cu_stream, th_cu_capture_mode)                                   \
    X(cuStreamEndCapture, th_cu_stream, th_cu_graph *)                                             \
    X(cuStreamGetCaptureInfo_v3, th_cu_stream, th_cu_capture_status *, uint64_t *, th_cu_graph *,  \
      const th_cu_graph_node **, const th_cu_edge **, size_t *)                                    \
    X(cuGraphGetNodes, th_cu_graph, th_cu_graph_node *, size_t *)                                  \
    X(cuGraphInstantiateWithFlags, th_cu_graph_exec *, th_cu_graph, unsigned long long)            \
    X(cuGraphLaunch, th_cu_graph_exec, th_cu_stream)                                               \
    X(cuGraphDestroy, th_cu_graph)                                                                 \
    X(cuGraphExecDestroy, th_cu_graph_exec)                                                        \
    X(cuGraphRetainUserObject, th_cu_graph, th_cu_user_object, unsigned, unsigned)                 \
    X(cuUserObjectCreate, th_cu_user_object *, void *, th_cu_host_function, unsigned, unsigned)    \
    X(cuUserObjectRelease, th_cu_user_object, unsigned)                                            \
    X(cuModuleLoad, th_cu_module *, const char *)                                                  \
    X(cuModuleLoadData, th_cu_module *, const void *)                                              \
    X(cuModuleGetFunction, th_cu_function *, th_cu_module, const char *)                           \
    X(cuFuncGetAttribute, int *, th_cu_function_attribute, th_cu_function)                         \
    X(cuKernelGetAttribute, int *, th_cu_function_attribute, th_cu_kernel, int)                    \
    X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, th_cu_function, int, size_t)             \
    X(cuOccupancyMaxActiveClusters, int *, th_cu_function, const th_cu_launch *)                   \
    X(cuLaunchKernel, th_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
      unsigned, th_cu_stream, void **, void **)                                                    \
    X(cuLaunchCooperativeKernel, th_cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, \
      unsigned, unsigned, th_cu_stream, void **)                                                   \
    X(cuLaunchKernelEx, const th_cu_launch *, th_cu_function, void **, void **)

#define TH_DRY_DECLARE(name, ...) TH_DRY_EXPORT th_cu_result name(__VA_ARGS__);
TH_CUDA_FUNCTIONS(TH_DRY_DECLARE)
TH_DRY_FUNCTIONS(TH_DRY_DECLARE)

#endif
