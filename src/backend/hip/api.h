/* The part of HIP that we use, so that the build needs no ROCm. Structs are those of ROCm 6 and 7.
 */
#ifndef TH_BACKEND_HIP_API_H
#define TH_BACKEND_HIP_API_H

#include <stddef.h>

typedef struct th_hip_location {
    int type;
    int id;
} th_hip_location;

typedef struct th_hip_properties {
    int type;
    int requested_handle_type;
    th_hip_location location;
    void *win32_metadata;
    unsigned char compression_type;
    unsigned char is_rdma_capable;
    unsigned short usage;
} th_hip_properties;

typedef struct th_hip_access {
    th_hip_location location;
    int flags;
} th_hip_access;

enum {
    TH_HIP_ERROR_OUT_OF_MEMORY = 2,
    TH_HIP_ERROR_NO_DEVICE = 100,
    TH_HIP_ERROR_NOT_READY = 600,
    TH_HIP_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    TH_HIP_ERROR_STREAM_CAPTURE_IMPLICIT = 906,
    TH_HIP_ERROR_CAPTURED_EVENT = 907,
    TH_HIP_ALLOCATION_TYPE_PINNED = 1,
    TH_HIP_LOCATION_TYPE_DEVICE = 1,
    TH_HIP_ACCESS_READ_WRITE = 3,
    TH_HIP_GRANULARITY_MINIMUM = 0,
    TH_HIP_HOST_MALLOC_PORTABLE = 1,
    TH_HIP_EVENT_DISABLE_TIMING = 2,
    TH_HIP_STREAM_NON_BLOCKING = 1,
    TH_HIP_CAPTURE_STATUS_NONE = 0,
    TH_HIP_MEMCPY_DEFAULT = 4,
    TH_HIP_VERSION_6 = 60000000
};

#define TH_HIP_STREAM_PER_THREAD ((void *)2)

/* Result, name and parameters. Streams, events and extents are pointers. All are in ROCm 5.2. */
#define TH_HIP_FUNCTIONS(X)                                                                        \
    X(const char *, hipGetErrorName, int)                                                          \
    X(const char *, hipGetErrorString, int)                                                        \
    X(int, hipGetLastError, void)                                                                  \
    X(int, hipRuntimeGetVersion, int *)                                                            \
    X(int, hipGetDeviceCount, int *)                                                               \
    X(int, hipGetDevice, int *)                                                                    \
    X(int, hipSetDevice, int)                                                                      \
    X(int, hipDeviceGetPCIBusId, char *, int, int)                                                 \
    X(int, hipDeviceEnablePeerAccess, int, unsigned)                                               \
    X(int, hipThreadExchangeStreamCaptureMode, int *)                                              \
    X(int, hipMemGetInfo, size_t *, size_t *)                                                      \
    X(int, hipMalloc, void **, size_t)                                                             \
    X(int, hipFree, void *)                                                                        \
    X(int, hipHostMalloc, void **, size_t, unsigned)                                               \
    X(int, hipHostFree, void *)                                                                    \
    X(int, hipMemGetAllocationGranularity, size_t *, const th_hip_properties *, int)               \
    X(int, hipMemAddressReserve, void **, size_t, size_t, void *, unsigned long long)              \
    X(int, hipMemAddressFree, void *, size_t)                                                      \
    X(int, hipMemCreate, void **, size_t, const th_hip_properties *, unsigned long long)           \
    X(int, hipMemRelease, void *)                                                                  \
    X(int, hipMemMap, void *, size_t, size_t, void *, unsigned long long)                          \
    X(int, hipMemUnmap, void *, size_t)                                                            \
    X(int, hipMemSetAccess, void *, size_t, const th_hip_access *, size_t)                         \
    X(int, hipEventCreateWithFlags, void **, unsigned)                                             \
    X(int, hipEventDestroy, void *)                                                                \
    X(int, hipEventRecord, void *, void *)                                                         \
    X(int, hipEventQuery, void *)                                                                  \
    X(int, hipEventSynchronize, void *)                                                            \
    X(int, hipStreamCreateWithFlags, void **, unsigned)                                            \
    X(int, hipStreamDestroy, void *)                                                               \
    X(int, hipGetStreamDeviceId, void *)                                                           \
    X(int, hipStreamWaitEvent, void *, void *, unsigned)                                           \
    X(int, hipStreamIsCapturing, void *, int *)                                                    \
    X(int, hipDeviceSynchronize, void)                                                             \
    X(int, hipStreamSynchronize, void *)                                                           \
    X(int, hipMemsetAsync, void *, int, size_t, void *)                                            \
    X(int, hipMemcpyAsync, void *, const void *, size_t, int, void *)

#endif
