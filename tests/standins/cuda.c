/* A stand-in for libcuda. Its numbers are written out, so that they check the backend's. */
#include "backend/cuda/api.h"
#include "model/device.h"
#include "model/model.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DECLARE(name, ...) STANDIN_EXPORT th_cu_result name(__VA_ARGS__);
TH_CUDA_FUNCTIONS(DECLARE)

#define ERRORS(X)                                                                                  \
    X(INVALID_VALUE, 1, INVALID_VALUE)                                                             \
    X(OUT_OF_MEMORY, 2, OUT_OF_MEMORY)                                                             \
    X(NOT_INITIALIZED, 3, NOT_INITIALIZED)                                                         \
    X(NO_DEVICE, 100, NO_DEVICE)                                                                   \
    X(INVALID_DEVICE, 101, INVALID_DEVICE)                                                         \
    X(NO_CONTEXT, 201, INVALID_CONTEXT)                                                            \
    X(PEER_UNSUPPORTED, 217, PEER_ACCESS_UNSUPPORTED)                                              \
    X(INVALID_HANDLE, 400, INVALID_HANDLE)                                                         \
    X(NOT_READY, 600, NOT_READY)                                                                   \
    X(ILLEGAL_ADDRESS, 700, ILLEGAL_ADDRESS)                                                       \
    X(PEER_ALREADY_ENABLED, 704, PEER_ACCESS_ALREADY_ENABLED)                                      \
    X(NOT_SUPPORTED, 801, NOT_SUPPORTED)                                                           \
    X(CAPTURE_FORBIDS, 900, STREAM_CAPTURE_UNSUPPORTED)                                            \
    X(CAPTURE_INVALIDATED, 901, STREAM_CAPTURE_INVALIDATED)                                        \
    X(CAPTURE_ISOLATION, 905, STREAM_CAPTURE_ISOLATION)                                            \
    X(CAPTURE_IMPLICIT, 906, STREAM_CAPTURE_IMPLICIT)                                              \
    X(CAPTURED_EVENT, 907, CAPTURED_EVENT)                                                         \
    X(INJECTED, 999, UNKNOWN)

#define CODE(outcome, code, name) [outcome] = (code),
const driver_rules driver = {.name = "libcuda",
                             .codes = {ERRORS(CODE)},
                             .granularity = 2 << 20,
                             .allows_aliasing = true,
                             .access_spans_mappings = true,
                             .has_legacy_stream = true};

static void *pointer(uint64_t value) {
    return (void *)(uintptr_t)value;
}

/* For the calls that give an integer where the model gives a pointer. */
static int keep(int code, void *const *made, uint64_t *kept) {
    if (code == 0)
        *kept = (uintptr_t)*made;
    return code;
}

/* ---- Devices and contexts ---- */

int cuInit(unsigned flags) {
    return DRIVER_CALL(CAN_FAIL, NULL, WITHOUT(flags, model_start()));
}

int cuGetErrorName(int code, const char **name) {
#define NAME(outcome, number, suffix) code == (number) ? "CUDA_ERROR_" #suffix:
    *name = ERRORS(NAME) NULL;
    return *name == NULL;
}

int cuGetErrorString(int code, const char **text) {
    *text = code_text(code);
    return 0;
}

int cuDeviceGetCount(int *count) {
    return DRIVER_CALL(SETUP_CALL, NULL, (*count = (int)model.devices, OK));
}

int cuDeviceGet(int *device, int ordinal) {
    return DRIVER_CALL(SETUP_CALL, NULL, device_check(*device = ordinal));
}

int cuDeviceGetUuid_v2(th_cu_uuid *uuid, int device) {
    return DRIVER_CALL(SETUP_CALL | CAN_FAIL, NULL, device_uuid(device, uuid->bytes));
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = context_of(device);
    return DRIVER_CALL(SETUP_CALL | CAN_FAIL, NULL, device_retain(device));
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    return DRIVER_CALL(SETUP_CALL, NULL, device_release(device));
}

int cuCtxGetCurrent(void **context) {
    return DRIVER_CALL(SETUP_CALL, NULL, (*context = context_of(this_thread()->device), OK));
}

enum { STACK_SIZE = 16 };
static _Thread_local struct {
    int devices[STACK_SIZE];
    int depth;
} covered;

static result push(void *context) {
    int device = 0;
    TRY(context_find(context, &device));
    REQUIRE(covered.depth < STACK_SIZE, INVALID_VALUE, "contexts are pushed and never popped");
    covered.devices[covered.depth++] = this_thread()->device;
    this_thread()->device = device;
    return OK;
}

static result pop(void **context) {
    *context = context_of(this_thread()->device);
    this_thread()->device =
        covered.depth > 0 ? covered.devices[--covered.depth] : STANDIN_NO_DEVICE;
    return OK;
}

int cuCtxPushCurrent_v2(void *context) {
    return DRIVER_CALL(SETUP_CALL, NULL, push(context));
}

int cuCtxPopCurrent_v2(void **context) {
    return DRIVER_CALL(SETUP_CALL | NEEDS_CONTEXT, NULL, pop(context));
}

int cuCtxEnablePeerAccess(void *context, unsigned flags) {
    int owner = 0;
    return DRIVER_CALL(
        UNSAFE_CALL, NULL,
        THEN(context_find(context, &owner), WITHOUT(flags, memory_enable_peer(owner))));
}

int cuThreadExchangeStreamCaptureMode(int *mode) {
    return DRIVER_CALL(SETUP_CALL, NULL, exchange_capture_mode(mode));
}

/* ---- Memory ---- */

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, memory_info(free_bytes, total_bytes));
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    void *made = NULL;
    return keep(DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                            memory_allocate(this_thread()->device, size, &made)),
                &made, address);
}

int cuMemFree_v2(uint64_t address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_free(false, pointer(address)));
}

/* Real drivers are reported to give this code for a very large request. */
static result pin_new(size_t size, void **address) {
    return size > (size_t)model.capacity ? INVALID_VALUE : memory_allocate(PINNED, size, address);
}

int cuMemHostAlloc(void **address, size_t size, unsigned flags) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                       WITHOUT(flags & ~7U, pin_new(size, address)));
}

int cuMemFreeHost(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_free(true, address));
}

static result check_properties(const th_cu_properties *properties) {
    REQUIRE(properties->type == 1 && properties->location.type == 1, INVALID_VALUE,
            "the properties do not describe device memory");
    return device_check(properties->location.id);
}

int cuMemGetAllocationGranularity(size_t *granularity, const th_cu_properties *properties,
                                  int option) {
    return DRIVER_CALL(
        SETUP_CALL | CAN_FAIL, NULL,
        THEN(check_properties(properties), WITHOUT(option & ~1, memory_granularity(granularity))));
}

int cuMemAddressReserve(uint64_t *address, size_t size, size_t alignment, uint64_t hint,
                        unsigned long long flags) {
    (void)hint;
    void *made = NULL;
    return keep(DRIVER_CALL(ALLOCATING_CALL, &model.map_calls,
                            WITHOUT(flags, memory_reserve(size, alignment, &made))),
                &made, address);
}

int cuMemAddressFree(uint64_t address, size_t size) {
    return DRIVER_CALL(UNSAFE_CALL, &model.map_calls, memory_unreserve(pointer(address), size));
}

static result create(const th_cu_properties *properties, size_t size, void **made) {
    TRY(check_properties(properties));
    TRY(memory_create(properties->location.id, size, made));
    return properties->requested_handle_types == 1 ? memory_allow_export(*made) : OK;
}

int cuMemCreate(uint64_t *extent, size_t size, const th_cu_properties *properties,
                unsigned long long flags) {
    void *made = NULL;
    return keep(DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                            WITHOUT(flags, create(properties, size, &made))),
                &made, extent);
}

int cuMemRelease(uint64_t extent) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_release(pointer(extent)));
}

int cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t extent,
             unsigned long long flags) {
    return DRIVER_CALL(
        ALLOCATING_CALL, &model.map_calls,
        WITHOUT(offset | flags, memory_map(pointer(address), size, pointer(extent))));
}

int cuMemUnmap(uint64_t address, size_t size) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_unmap(pointer(address), size));
}

static result set_access(void *address, size_t size, const th_cu_access *access, size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(memory_grant(address, size, access[i].location.type, access[i].location.id,
                         access[i].flags));
    return OK;
}

int cuMemSetAccess(uint64_t address, size_t size, const th_cu_access *access, size_t count) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls,
                       set_access(pointer(address), size, access, count));
}

/* ---- Sharing with other processes ---- */

static result export_extent(const void *extent, int *descriptor) {
    ticket issued;
    TRY(memory_export(extent, &issued));
    *descriptor = memfd_create("stand-in ticket", MFD_CLOEXEC);
    return write(*descriptor, &issued, sizeof issued) == sizeof issued ? OK : OUT_OF_MEMORY;
}

int cuMemExportToShareableHandle(void *descriptor, uint64_t extent, int type,
                                 unsigned long long flags) {
    return DRIVER_CALL(UNSAFE_CALL, NULL,
                       WITHOUT((type != 1) | flags, export_extent(pointer(extent), descriptor)));
}

static result import_extent(int descriptor, void **made) {
    ticket shown;
    REQUIRE(pread(descriptor, &shown, sizeof shown, 0) == sizeof shown, INVALID_VALUE,
            "%d is not an exported extent", descriptor);
    return memory_import(&shown, made);
}

int cuMemImportFromShareableHandle(uint64_t *extent, void *descriptor, int type) {
    void *made = NULL;
    return keep(DRIVER_CALL(UNSAFE_CALL, NULL,
                            WITHOUT(type != 1, import_extent((int)(uintptr_t)descriptor, &made))),
                &made, extent);
}

int cuIpcGetMemHandle(th_cu_ipc_handle *handle, uint64_t address) {
    ticket issued = {0};
    const int code = DRIVER_CALL(UNSAFE_CALL, NULL, memory_export_plain(pointer(address), &issued));
    *handle = (th_cu_ipc_handle){{0}};
    memcpy(handle, &issued, sizeof issued);
    return code;
}

int cuIpcOpenMemHandle_v2(uint64_t *address, th_cu_ipc_handle handle, unsigned flags) {
    ticket shown;
    memcpy(&shown, &handle, sizeof shown);
    void *made = NULL;
    return keep(
        DRIVER_CALL(UNSAFE_CALL, NULL, WITHOUT(flags != 1, memory_import_plain(&shown, &made))),
        &made, address);
}

int cuIpcCloseMemHandle(uint64_t address) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, memory_close_plain(pointer(address)));
}

/* ---- Events and streams ---- */

int cuEventCreate(void **event, unsigned flags) {
    return DRIVER_CALL(STREAM_CALL | NEEDS_MEMORY, &model.event_creates,
                       WITHOUT(flags & ~7U, event_create(event)));
}

int cuEventDestroy_v2(void *event) {
    return DRIVER_CALL(STREAM_CALL, NULL, event_destroy(event));
}

int cuEventRecord(void *event, void *stream) {
    return DRIVER_CALL(STREAM_CALL, &model.event_records, event_record(event, stream));
}

int cuEventQuery(void *event) {
    return DRIVER_CALL(UNSAFE_CALL, &model.event_queries, event_query(event));
}

int cuEventSynchronize(void *event) {
    return DRIVER_CALL(UNSAFE_CALL, &model.event_waits, event_synchronize(event));
}

int cuStreamCreate(void **stream, unsigned flags) {
    return DRIVER_CALL(STREAM_CALL, NULL, stream_create((flags & 1) == 0, stream));
}

int cuStreamDestroy_v2(void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL, stream_destroy(stream));
}

int cuStreamGetCtx(void *stream, void **context) {
    int device = 0;
    return DRIVER_CALL(STREAM_CALL, NULL,
                       THEN(stream_device(stream, &device), (*context = context_of(device), OK)));
}

int cuStreamWaitEvent(void *stream, void *event, unsigned flags) {
    return DRIVER_CALL(STREAM_CALL, &model.stream_waits,
                       WITHOUT(flags, stream_wait(stream, event)));
}

int cuStreamIsCapturing(void *stream, int *status) {
    return DRIVER_CALL(STREAM_CALL, NULL, capture_status(stream, status));
}

/* Work here takes no time, so a test that needs the host to wait gives a function that does. */
STANDIN_EXPORT void (*standin_before_synchronize)(void);

int cuCtxSynchronize(void) {
    if (standin_before_synchronize != NULL)
        standin_before_synchronize();
    return DRIVER_CALL(UNSAFE_CALL, NULL, device_synchronize());
}

int cuStreamSynchronize(void *stream) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, stream_synchronize(stream));
}

int cuMemsetD8Async(uint64_t address, unsigned char byte, size_t size, void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL, stream_fill(stream, pointer(address), byte, size));
}
