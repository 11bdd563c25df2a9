/* The part of the CUDA driver API that we use, so that the build needs no toolkit. A test checks
 * every line against NVIDIA's cuda.h. */
#ifndef TH_BACKEND_CUDA_API_H
#define TH_BACKEND_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

typedef void *th_cu_context, *th_cu_stream, *th_cu_event;
typedef uint64_t th_cu_address, th_cu_extent;
typedef int th_cu_attribute, th_cu_granularity_kind, th_cu_capture_mode, th_cu_capture_status;
typedef int th_cu_result, th_cu_handle_type;

typedef struct th_cu_uuid {
    unsigned char bytes[16];
} th_cu_uuid;

typedef struct th_cu_ipc_handle {
    unsigned char bytes[64];
} th_cu_ipc_handle;

typedef struct th_cu_location {
    int type;
    int id;
} th_cu_location;

typedef struct th_cu_properties {
    int type;
    int requested_handle_types;
    th_cu_location location;
    void *win32_metadata;
    unsigned char compression_type;
    unsigned char is_rdma_capable;
    unsigned short usage;
    unsigned char reserved[4];
} th_cu_properties;

typedef struct th_cu_access {
    th_cu_location location;
    int flags;
} th_cu_access;

/* NVIDIA's names, which we use with the prefix TH_. */
#define TH_CUDA_CONSTANTS(X)                                                                       \
    X(CUDA_ERROR_INVALID_VALUE, 1)                                                                 \
    X(CUDA_ERROR_OUT_OF_MEMORY, 2)                                                                 \
    X(CUDA_ERROR_STUB_LIBRARY, 34)                                                                 \
    X(CUDA_ERROR_NO_DEVICE, 100)                                                                   \
    X(CUDA_ERROR_NOT_READY, 600)                                                                   \
    X(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, 704)                                                 \
    X(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, 906)                                                     \
    X(CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 102)                                \
    X(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 110)                            \
    X(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, 103)                        \
    X(CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 1)                                                 \
    X(CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, 1)                                                       \
    X(CU_MEM_ALLOCATION_TYPE_PINNED, 1)                                                            \
    X(CU_MEM_LOCATION_TYPE_DEVICE, 1)                                                              \
    X(CU_MEM_ACCESS_FLAGS_PROT_READWRITE, 3)                                                       \
    X(CU_MEM_ALLOC_GRANULARITY_MINIMUM, 0)                                                         \
    X(CU_MEMHOSTALLOC_PORTABLE, 1)                                                                 \
    X(CU_EVENT_DISABLE_TIMING, 2)                                                                  \
    X(CU_STREAM_NON_BLOCKING, 1)                                                                   \
    X(CU_STREAM_CAPTURE_STATUS_NONE, 0)

#define TH_CUDA_ENUMERATOR(name, value) TH_##name = (value),
enum { TH_CUDA_CONSTANTS(TH_CUDA_ENUMERATOR) };

#define TH_CU_STREAM_PER_THREAD ((void *)2)

/* Exported names, with their parameters. Each returns th_cu_result. All are in CUDA 11.4. */
#define TH_CUDA_FUNCTIONS(X)                                                                       \
    X(cuInit, unsigned)                                                                            \
    X(cuGetErrorName, th_cu_result, const char **)                                                 \
    X(cuGetErrorString, th_cu_result, const char **)                                               \
    X(cuDeviceGetCount, int *)                                                                     \
    X(cuDeviceGet, int *, int)                                                                     \
    X(cuDeviceGetAttribute, int *, th_cu_attribute, int)                                           \
    X(cuDeviceGetUuid_v2, th_cu_uuid *, int)                                                       \
    X(cuDevicePrimaryCtxRetain, th_cu_context *, int)                                              \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                           \
    X(cuCtxGetCurrent, th_cu_context *)                                                            \
    X(cuCtxPushCurrent_v2, th_cu_context)                                                          \
    X(cuCtxPopCurrent_v2, th_cu_context *)                                                         \
    X(cuCtxSynchronize, void)                                                                      \
    X(cuCtxEnablePeerAccess, th_cu_context, unsigned)                                              \
    X(cuThreadExchangeStreamCaptureMode, th_cu_capture_mode *)                                     \
    X(cuMemGetInfo_v2, size_t *, size_t *)                                                         \
    X(cuMemAlloc_v2, th_cu_address *, size_t)                                                      \
    X(cuMemFree_v2, th_cu_address)                                                                 \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                   \
    X(cuMemFreeHost, void *)                                                                       \
    X(cuMemGetAllocationGranularity, size_t *, const th_cu_properties *, th_cu_granularity_kind)   \
    X(cuMemAddressReserve, th_cu_address *, size_t, size_t, th_cu_address, unsigned long long)     \
    X(cuMemAddressFree, th_cu_address, size_t)                                                     \
    X(cuMemCreate, th_cu_extent *, size_t, const th_cu_properties *, unsigned long long)           \
    X(cuMemRelease, th_cu_extent)                                                                  \
    X(cuMemMap, th_cu_address, size_t, size_t, th_cu_extent, unsigned long long)                   \
    X(cuMemUnmap, th_cu_address, size_t)                                                           \
    X(cuMemSetAccess, th_cu_address, size_t, const th_cu_access *, size_t)                         \
    X(cuMemExportToShareableHandle, void *, th_cu_extent, th_cu_handle_type, unsigned long long)   \
    X(cuMemImportFromShareableHandle, th_cu_extent *, void *, th_cu_handle_type)                   \
    X(cuIpcGetMemHandle, th_cu_ipc_handle *, th_cu_address)                                        \
    X(cuIpcOpenMemHandle_v2, th_cu_address *, th_cu_ipc_handle, unsigned)                          \
    X(cuIpcCloseMemHandle, th_cu_address)                                                          \
    X(cuEventCreate, th_cu_event *, unsigned)                                                      \
    X(cuEventDestroy_v2, th_cu_event)                                                              \
    X(cuEventRecord, th_cu_event, th_cu_stream)                                                    \
    X(cuEventQuery, th_cu_event)                                                                   \
    X(cuEventSynchronize, th_cu_event)                                                             \
    X(cuStreamCreate, th_cu_stream *, unsigned)                                                    \
    X(cuStreamDestroy_v2, th_cu_stream)                                                            \
    X(cuStreamGetCtx, th_cu_stream, th_cu_context *)                                               \
    X(cuStreamWaitEvent, th_cu_stream, th_cu_event, unsigned)                                      \
    X(cuStreamIsCapturing, th_cu_stream, th_cu_capture_status *)                                   \
    X(cuStreamSynchronize, th_cu_stream)                                                           \
    X(cuMemsetD8Async, th_cu_address, unsigned char, size_t, th_cu_stream)                         \
    X(cuMemcpyAsync, th_cu_address, th_cu_address, size_t, th_cu_stream)

#endif
