/* The part of OpenCL 2.0 that we use, so that the build needs no headers. A test checks every line
 * against Khronos's own. */
#ifndef TH_BACKEND_OPENCL_API_H
#define TH_BACKEND_OPENCL_API_H

#include <stddef.h>
#include <stdint.h>

typedef struct _cl_platform_id *th_cl_platform;
typedef struct _cl_device_id *th_cl_device;
typedef struct _cl_context *th_cl_context;
typedef struct _cl_command_queue *th_cl_queue;
typedef struct _cl_event *th_cl_event;
typedef void (*th_cl_listener)(const char *, const void *, size_t, void *);

/* Khronos's names, which we use with the prefix TH_. */
#define TH_OPENCL_CONSTANTS(X)                                                                     \
    X(CL_COMPLETE, 0)                                                                              \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101F)                                                           \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)                                                        \
    X(CL_DEVICE_NAME, 0x102B)                                                                      \
    X(CL_DEVICE_SVM_CAPABILITIES, 0x1053)                                                          \
    X(CL_DEVICE_SVM_COARSE_GRAIN_BUFFER, 1)                                                        \
    X(CL_DEVICE_UUID_KHR, 0x106A)                                                                  \
    X(CL_EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)                                                   \
    X(CL_EVENT_COMMAND_QUEUE, 0x11D0)                                                              \
    X(CL_MEM_READ_WRITE, 1)                                                                        \
    X(CL_QUEUED, 3)                                                                                \
    X(CL_QUEUE_CONTEXT, 0x1090)                                                                    \
    X(CL_QUEUE_DEVICE, 0x1091)                                                                     \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)                                                   \
    X(CL_QUEUE_PROPERTIES, 0x1093)                                                                 \
    X(CL_UUID_SIZE_KHR, 16)

#define TH_OPENCL_ERRORS(X)                                                                        \
    X(CL_DEVICE_NOT_FOUND, -1)                                                                     \
    X(CL_DEVICE_NOT_AVAILABLE, -2)                                                                 \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4)                                                        \
    X(CL_OUT_OF_RESOURCES, -5)                                                                     \
    X(CL_OUT_OF_HOST_MEMORY, -6)                                                                   \
    X(CL_MEM_COPY_OVERLAP, -8)                                                                     \
    X(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST, -14)                                           \
    X(CL_INVALID_VALUE, -30)                                                                       \
    X(CL_INVALID_DEVICE, -33)                                                                      \
    X(CL_INVALID_CONTEXT, -34)                                                                     \
    X(CL_INVALID_COMMAND_QUEUE, -36)                                                               \
    X(CL_INVALID_EVENT_WAIT_LIST, -57)                                                             \
    X(CL_INVALID_EVENT, -58)                                                                       \
    X(CL_INVALID_OPERATION, -59)                                                                   \
    X(CL_PLATFORM_NOT_FOUND_KHR, -1001)

#define TH_OPENCL_ENUMERATOR(name, value) TH_##name = (value),
enum { TH_OPENCL_CONSTANTS(TH_OPENCL_ENUMERATOR) TH_OPENCL_ERRORS(TH_OPENCL_ENUMERATOR) };

#define TH_CL_DEVICE_TYPE_ALL UINT64_C(0xFFFFFFFF)

/* The last parameters of a query, and of a command. */
#define TH_CL_QUERY uint32_t, size_t, void *, size_t *
#define TH_CL_COMMAND uint32_t, const th_cl_event *, th_cl_event *

/* Result, name, parameters. */
#define TH_OPENCL_FUNCTIONS(X)                                                                     \
    X(int32_t, clGetPlatformIDs, uint32_t, th_cl_platform *, uint32_t *)                           \
    X(int32_t, clGetDeviceIDs, th_cl_platform, uint64_t, uint32_t, th_cl_device *, uint32_t *)     \
    X(int32_t, clGetDeviceInfo, th_cl_device, TH_CL_QUERY)                                         \
    X(th_cl_context, clCreateContext, const intptr_t *, uint32_t, const th_cl_device *,            \
      th_cl_listener, void *, int32_t *)                                                           \
    X(int32_t, clRetainContext, th_cl_context)                                                     \
    X(int32_t, clReleaseContext, th_cl_context)                                                    \
    X(th_cl_queue, clCreateCommandQueueWithProperties, th_cl_context, th_cl_device,                \
      const uint64_t *, int32_t *)                                                                 \
    X(int32_t, clGetCommandQueueInfo, th_cl_queue, TH_CL_QUERY)                                    \
    X(int32_t, clRetainCommandQueue, th_cl_queue)                                                  \
    X(int32_t, clReleaseCommandQueue, th_cl_queue)                                                 \
    X(int32_t, clFlush, th_cl_queue)                                                               \
    X(void *, clSVMAlloc, th_cl_context, uint64_t, size_t, uint32_t)                               \
    X(void, clSVMFree, th_cl_context, void *)                                                      \
    X(int32_t, clEnqueueMarkerWithWaitList, th_cl_queue, TH_CL_COMMAND)                            \
    X(int32_t, clEnqueueBarrierWithWaitList, th_cl_queue, TH_CL_COMMAND)                           \
    X(int32_t, clGetEventInfo, th_cl_event, TH_CL_QUERY)                                           \
    X(int32_t, clWaitForEvents, uint32_t, const th_cl_event *)                                     \
    X(int32_t, clReleaseEvent, th_cl_event)                                                        \
    X(int32_t, clEnqueueSVMMemFill, th_cl_queue, void *, const void *, size_t, size_t,             \
      TH_CL_COMMAND)                                                                               \
    X(int32_t, clEnqueueSVMMemcpy, th_cl_queue, uint32_t, void *, const void *, size_t,            \
      TH_CL_COMMAND)

#endif
