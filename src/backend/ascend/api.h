/* The part of AscendCL that we use, so that the build needs no CANN. */
#ifndef TH_BACKEND_ASCEND_API_H
#define TH_BACKEND_ASCEND_API_H

#include <stddef.h>
#include <stdint.h>

/* The fields are in the reverse of CUDA's order. */
typedef struct th_acl_location {
    uint32_t id;
    int type;
} th_acl_location;

typedef struct th_acl_properties {
    int handle_type;
    int allocation_type;
    int memory_kind;
    th_acl_location location;
    uint64_t reserved;
} th_acl_properties;

typedef struct th_acl_access {
    int flags;
    th_acl_location location;
    uint8_t reserved[12];
} th_acl_access;

typedef struct th_acl_uuid {
    unsigned char bytes[16];
} th_acl_uuid;

enum {
    TH_ACL_ERROR_REPEAT_INITIALIZE = 100002,
    TH_ACL_ERROR_NOT_SUPPORTED = 207000,
    TH_ACL_ERROR_OUT_OF_MEMORY = 207001,
    TH_ACL_ERROR_DEVICE_OUT_OF_MEMORY = 207018,
    TH_ACL_MALLOC_HUGE_FIRST = 0,
    TH_ACL_HBM_MEM = 1,
    TH_ACL_HBM_MEM_HUGE = 4,
    TH_ACL_LOCATION_TYPE_DEVICE = 1,
    TH_ACL_ACCESS_READ_WRITE = 3,
    TH_ACL_GRANULARITY_MINIMUM = 0,
    TH_ACL_EVENT_SYNC = 1,
    TH_ACL_EVENT_RECORDED_COMPLETE = 1,
    TH_ACL_CAPTURE_STATUS_NONE = 0,
    TH_ACL_MEMCPY_HOST_TO_HOST = 0,
    TH_ACL_MEMCPY_DEVICE_TO_HOST = 2,
    TH_ACL_MEMCPY_DEVICE_TO_DEVICE = 3
};

/* A row has the need, result, name and parameters. Every handle is a pointer. */
#define TH_ACL_FUNCTIONS(X)                                                                        \
    X(TH_REQUIRED, int, aclInit, const char *)                                                     \
    X(TH_OPTIONAL, const char *, aclGetRecentErrMsg, void)                                         \
    X(TH_REQUIRED, int, aclrtGetDeviceCount, uint32_t *)                                           \
    X(TH_REQUIRED, int, aclrtSetDevice, int32_t)                                                   \
    X(TH_REQUIRED, int, aclrtResetDevice, int32_t)                                                 \
    X(TH_REQUIRED, int, aclrtGetCurrentContext, void **)                                           \
    X(TH_REQUIRED, int, aclrtSetCurrentContext, void *)                                            \
    X(TH_OPTIONAL, int, aclrtDeviceGetUuid, int32_t, th_acl_uuid *)                                \
    X(TH_OPTIONAL, int, aclrtGetLogicDevIdByUserDevId, int32_t, int32_t *)                         \
    X(TH_OPTIONAL, int, aclrtGetPhyDevIdByLogicDevId, int32_t, int32_t *)                          \
    X(TH_REQUIRED, int, aclrtDeviceEnablePeerAccess, int32_t, uint32_t)                            \
    X(TH_REQUIRED, int, aclrtGetMemInfo, int, size_t *, size_t *)                                  \
    X(TH_REQUIRED, int, aclrtMallocAlign32, void **, size_t, int)                                  \
    X(TH_REQUIRED, int, aclrtFree, void *)                                                         \
    X(TH_REQUIRED, int, aclrtMallocHost, void **, size_t)                                          \
    X(TH_REQUIRED, int, aclrtFreeHost, void *)                                                     \
    X(TH_OPTIONAL, int, aclrtMemGetAllocationGranularity, th_acl_properties *, int, size_t *)      \
    X(TH_REQUIRED, int, aclrtReserveMemAddress, void **, size_t, size_t, void *, uint64_t)         \
    X(TH_REQUIRED, int, aclrtReleaseMemAddress, void *)                                            \
    X(TH_REQUIRED, int, aclrtMallocPhysical, void **, size_t, const th_acl_properties *, uint64_t) \
    X(TH_REQUIRED, int, aclrtFreePhysical, void *)                                                 \
    X(TH_REQUIRED, int, aclrtMapMem, void *, size_t, size_t, void *, uint64_t)                     \
    X(TH_REQUIRED, int, aclrtUnmapMem, void *)                                                     \
    X(TH_OPTIONAL, int, aclrtMemSetAccess, void *, size_t, th_acl_access *, size_t)                \
    X(TH_REQUIRED, int, aclrtCreateEventExWithFlag, void **, uint32_t)                             \
    X(TH_REQUIRED, int, aclrtDestroyEvent, void *)                                                 \
    X(TH_REQUIRED, int, aclrtRecordEvent, void *, void *)                                          \
    X(TH_REQUIRED, int, aclrtQueryEventStatus, void *, int *)                                      \
    X(TH_REQUIRED, int, aclrtSynchronizeEvent, void *)                                             \
    X(TH_REQUIRED, int, aclrtCreateStream, void **)                                                \
    X(TH_REQUIRED, int, aclrtDestroyStream, void *)                                                \
    X(TH_REQUIRED, int, aclrtStreamWaitEvent, void *, void *)                                      \
    X(TH_REQUIRED, int, aclrtSynchronizeDevice, void)                                              \
    X(TH_REQUIRED, int, aclrtSynchronizeStream, void *)                                            \
    X(TH_OPTIONAL, int, aclmdlRICaptureGetInfo, void *, int *, void **)                            \
    X(TH_OPTIONAL, int, aclmdlRICaptureThreadExchangeMode, int *)                                  \
    X(TH_REQUIRED, int, aclrtMemsetAsync, void *, size_t, int32_t, size_t, void *)                 \
    X(TH_REQUIRED, int, aclrtMemcpyAsync, void *, size_t, const void *, size_t, int, void *)       \
    X(TH_REQUIRED, int, aclrtMemcpy, void *, size_t, const void *, size_t, int)

#endif
