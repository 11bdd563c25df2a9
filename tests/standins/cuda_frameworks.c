/* The functions of libcuda whose answers go beyond what the backend needs, for the stand-in runtime
 * and the frameworks over it. */
#include "dry_run/driver/api.h"
#include "dry_run/driver/attributes.h"
#include "dry_run/driver/properties.h"
#include "model/model.h"

#include <stdio.h>
#include <string.h>

static const th_gpu_card card = {.product_name = "Stand-in", .major = 8, .multiprocessors = 108};

static void *pointer(uint64_t value) {
    return (void *)(uintptr_t)value;
}

/* ---- Devices and contexts ---- */

int cuDriverGetVersion(int *version) {
    *version = TH_GPU_DRIVER_VERSION;
    return 0;
}

static result get_attribute(int *value, int attribute, int device) {
    REQUIRE(th_gpu_attribute(&card, attribute, value), INVALID_VALUE,
            "attribute %d is not modelled", attribute);
    if (attribute == 102 || attribute == 103 || attribute == 110)
        *value = model.virtual_memory != 0;
    if (attribute == TH_GPU_PCI_BUS_ID)
        *value = device;
    return device_check(device);
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    return DRIVER_CALL(SETUP_CALL, NULL, get_attribute(value, attribute, device));
}

int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, (size_t)size, "%s", card.product_name);
    return DRIVER_CALL(SETUP_CALL, NULL, device_check(device));
}

int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    return DRIVER_CALL(SETUP_CALL, NULL, (*bytes = (size_t)model.capacity, device_check(device)));
}

int cuDeviceCanAccessPeer(int *can_access, int device, int peer) {
    return DRIVER_CALL(SETUP_CALL, NULL,
                       (*can_access = device != peer && model.peer_access != 0,
                        THEN(device_check(device), device_check(peer))));
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    *flags = 0;
    return DRIVER_CALL(0, NULL,
                       THEN(device_check(device), (*is_active = model.references[device] > 0, OK)));
}

static result set_current(const void *context) {
    int device = STANDIN_NO_DEVICE;
    TRY(context != NULL ? context_find(context, &device) : OK);
    this_thread()->device = device;
    return OK;
}

int cuCtxSetCurrent(void *context) {
    return DRIVER_CALL(SETUP_CALL, NULL, set_current(context));
}

int cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -1;
    return 0;
}

/* PyTorch listens to the driver's log. Violations are printed instead. */
TH_DRY_DEFINE(int, cuLogsRegisterCallback, void *callback, void *argument, void **handle) {
    (void)argument;
    if (handle != NULL)
        *handle = callback;
    return 0;
}

TH_DRY_SUCCEEDS(cuLogsUnregisterCallback)

/* ---- Memory ---- */

static result describe(int attribute, void *value, void *address) {
    const int place = memory_place(address);
    const bool is_device = place != STANDIN_NO_DEVICE && place != PINNED;
    if (attribute == TH_CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *(int *)value = is_device         ? TH_CU_MEMORYTYPE_DEVICE
                        : place == PINNED ? TH_CU_MEMORYTYPE_HOST
                                          : 0;
    else if (attribute == TH_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)
        *(int *)value = is_device ? place : place == PINNED ? 0 : TH_CU_DEVICE_INVALID;
    else if (attribute == TH_CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *(void **)value = place != STANDIN_NO_DEVICE ? address : NULL;
    else if (attribute == TH_CU_POINTER_ATTRIBUTE_HOST_POINTER)
        *(void **)value = is_device ? NULL : address;
    else
        return violation(INVALID_VALUE, "attribute %d is not modelled", attribute);
    return OK;
}

int cuPointerGetAttributes(unsigned count, int *attributes, void **values, uint64_t address) {
    int code = 0;
    for (unsigned i = 0; i < count && code == 0; i++)
        code = DRIVER_CALL(SETUP_CALL, NULL, describe(attributes[i], values[i], pointer(address)));
    return code;
}

typedef struct peer_copy {
    void *target;
    const void *source;
    size_t size;
} peer_copy;

static void copy_across(void *memory, uint64_t size, const void *argument) {
    (void)memory, (void)size;
    peer_copy copy;
    memcpy(&copy, argument, sizeof copy);
    memcpy(copy.target, copy.source, copy.size);
}

/* This needs no access, so the work names no range. */
static result launch_across(void *stream_handle, peer_copy copy) {
    work launched = {.kernel = copy_across};
    memcpy(launched.argument, &copy, sizeof copy);
    return stream_launch(stream_handle, &launched);
}

/* Between devices that are not peers, this copies plain allocations and refuses mapped memory. */
static result copy_anywhere(void *stream_handle, peer_copy copy) {
    const int to = memory_place(copy.target), from = memory_place(copy.source);
    if (to != from && to != PINNED && from != PINNED && memory_is_plain(copy.target) &&
        memory_is_plain(copy.source))
        return launch_across(stream_handle, copy);
    return stream_copy(stream_handle, copy.target, copy.source, copy.size);
}

int cuMemcpyAsync(uint64_t target, uint64_t source, size_t size, void *stream_handle) {
    return DRIVER_CALL(
        STREAM_CALL, NULL,
        copy_anywhere(stream_handle, (peer_copy){pointer(target), pointer(source), size}));
}

int cuMemcpyPeerAsync(uint64_t target, void *to, uint64_t source, void *from, size_t size,
                      void *stream_handle) {
    const peer_copy copy = {pointer(target), pointer(source), size};
    return DRIVER_CALL(STREAM_CALL, NULL,
                       context_of(memory_place(copy.target)) == to &&
                               context_of(memory_place(copy.source)) == from
                           ? launch_across(stream_handle, copy)
                           : INVALID_VALUE);
}

/* ---- Streams and events ---- */

int cuStreamCreateWithPriority(void **handle, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(handle, flags);
}

/* Any time will do, as long as it can be divided by. */
int cuEventElapsedTime_v2(float *milliseconds, void *start, void *end) {
    const int code = cuEventQuery(start);
    *milliseconds = 1;
    return code != 0 ? code : cuEventQuery(end);
}

/* Queues are not shared between processes, so an event is finished before it leaves its own. */
int cuIpcGetEventHandle(th_cu_ipc_event *handle, void *event) {
    *handle = (th_cu_ipc_event){{0}};
    return cuEventSynchronize(event);
}

int cuIpcOpenEventHandle(void **event, th_cu_ipc_event handle) {
    (void)handle;
    return cuEventCreate(event, 0);
}

/* ---- Graphs, which last until the reset ---- */

int cuStreamBeginCapture_v2(void *stream_handle, int mode) {
    return DRIVER_CALL(STREAM_CALL, NULL, capture_begin(stream_handle, mode));
}

int cuStreamEndCapture(void *stream_handle, void **graph) {
    return DRIVER_CALL(STREAM_CALL, NULL, capture_end(stream_handle, graph));
}

int cuStreamGetCaptureInfo_v3(void *stream_handle, int *status, uint64_t *id, void **graph,
                              const th_cu_graph_node **ends, const th_cu_edge **edges,
                              size_t *end_count) {
    void *captured = NULL;
    const int code = DRIVER_CALL(
        STREAM_CALL, NULL,
        THEN(capture_status(stream_handle, status), capture_graph(stream_handle, &captured)));
    if (id != NULL)
        *id = (uintptr_t)captured;
    if (graph != NULL)
        *graph = captured;
    if (ends != NULL)
        *ends = NULL;
    if (edges != NULL)
        *edges = NULL;
    if (end_count != NULL)
        *end_count = 0;
    return code;
}

/* PyTorch only counts the nodes, to warn of an empty graph. */
int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
    (void)graph;
    *count = 1;
    return DRIVER_CALL(SETUP_CALL, NULL,
                       nodes == NULL ? OK : violation(NOT_SUPPORTED, "nodes are not modelled"));
}

int cuGraphInstantiateWithFlags(void **runnable, void *graph, unsigned long long flags) {
    (void)flags;
    *runnable = graph;
    return 0;
}

int cuGraphLaunch(void *runnable, void *stream_handle) {
    return DRIVER_CALL(STREAM_CALL, NULL, graph_launch(runnable, stream_handle));
}

int cuGraphDestroy(void *graph) {
    return DRIVER_CALL(SETUP_CALL, NULL,
                       graph != NULL ? OK : violation(INVALID_VALUE, "the graph is NULL"));
}

int cuGraphExecDestroy(void *runnable) {
    return cuGraphDestroy(runnable);
}

/* ---- Kernels, which do nothing ---- */

int cuFuncGetAttribute(int *value, int attribute, void *function) {
    (void)function;
    *value = th_gpu_kernel_attribute(&card, attribute);
    return 0;
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, void *function, int threads,
                                                size_t shared_bytes) {
    (void)function;
    *blocks = th_gpu_resident_blocks(&card, threads, shared_bytes);
    return 0;
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream_handle, void **arguments, void **extra) {
    (void)function, (void)grid_x, (void)grid_y, (void)grid_z, (void)block_x, (void)block_y,
        (void)block_z;
    (void)shared_bytes, (void)arguments, (void)extra;
    return DRIVER_CALL(STREAM_CALL, NULL, stream_launch(stream_handle, &(work){0}));
}
