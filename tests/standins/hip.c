/* A stand-in for libamdhip64. Its numbers are written out, so that they check the backend's.
 *
 * A rule names its source: a file in hipamd/src of ROCm/clr, at ROCm 6.2. */
#include "backend/hip/api.h"
#include "model/device.h"
#include "model/model.h"

#include <stdio.h>

TH_HIP_FUNCTIONS(STANDIN_DECLARE)

_Static_assert(sizeof(th_hip_properties) == 32 && offsetof(th_hip_properties, location.id) == 12 &&
                   offsetof(th_hip_properties, usage) == 26,
               "the layout of ROCm 6");
_Static_assert(sizeof(th_hip_access) == 12 && offsetof(th_hip_access, flags) == 8,
               "hipMemAccessDesc");

#define ERRORS(X)                                                                                  \
    X(INVALID_VALUE, 1, InvalidValue)                                                              \
    X(OUT_OF_MEMORY, 2, OutOfMemory)                                                               \
    X(NOT_INITIALIZED, 3, NotInitialized)                                                          \
    X(NO_DEVICE, 100, NoDevice)                                                                    \
    X(INVALID_DEVICE, 101, InvalidDevice)                                                          \
    X(NO_CONTEXT, 201, InvalidContext)                                                             \
    X(INVALID_HANDLE, 400, InvalidHandle)                                                          \
    X(NOT_READY, 600, NotReady)                                                                    \
    X(ILLEGAL_ADDRESS, 700, IllegalAddress)                                                        \
    X(PEER_ALREADY_ENABLED, 704, PeerAccessAlreadyEnabled)                                         \
    X(NOT_SUPPORTED, 801, NotSupported)                                                            \
    X(CAPTURE_FORBIDS, 900, StreamCaptureUnsupported)                                              \
    X(CAPTURE_INVALIDATED, 901, StreamCaptureInvalidated)                                          \
    X(CAPTURE_ISOLATION, 905, StreamCaptureIsolation)                                              \
    X(CAPTURE_IMPLICIT, 906, StreamCaptureImplicit)                                                \
    X(CAPTURED_EVENT, 907, CapturedEvent)                                                          \
    X(INJECTED, 999, Unknown)

#define CODE(outcome, code, name) [outcome] = (code),
const driver_rules driver = {.name = "libamdhip64",
                             /* hip_peer.cpp: a peer that is out of reach is an invalid device. */
                             .codes = {[PEER_UNSUPPORTED] = 101, ERRORS(CODE)},
                             .granularity = 4096,
                             .starts_by_itself = true,
                             .access_spans_mappings = true,
                             .free_waits = true,
                             .has_legacy_stream = true};

/* ---- Devices ---- */

const char *hipGetErrorName(int code) {
#define NAME(outcome, number, suffix) code == (number) ? "hipError" #suffix:
    return ERRORS(NAME) "an unknown code";
}

const char *hipGetErrorString(int code) {
    return code_text(code);
}

int hipGetLastError(void) {
    return take_last_error();
}

int hipRuntimeGetVersion(int *version) {
    return DRIVER_CALL(SETUP_CALL, NULL, (*version = (int)model.version * 10000000, OK));
}

int hipGetDeviceCount(int *count) {
    return DRIVER_CALL(CAN_FAIL, NULL, (*count = (int)model.devices, model_start()));
}

int hipGetDevice(int *device) {
    return DRIVER_CALL(SETUP_CALL, NULL, (*device = this_thread()->device, OK));
}

static result set_device(int device) {
    TRY(device_check(device));
    this_thread()->device = device;
    return OK;
}

int hipSetDevice(int device) {
    return DRIVER_CALL(SETUP_CALL, NULL, set_device(device));
}

int hipDeviceGetPCIBusId(char *text, int size, int device) {
    snprintf(text, (size_t)size, "0000:%02x:00.0", device + 3);
    return DRIVER_CALL(SETUP_CALL | CAN_FAIL, NULL, device_check(device));
}

int hipDeviceEnablePeerAccess(int owner, unsigned flags) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, WITHOUT(flags, memory_enable_peer(owner)));
}

int hipThreadExchangeStreamCaptureMode(int *mode) {
    return DRIVER_CALL(SETUP_CALL, NULL, exchange_capture_mode(mode));
}

/* ---- Memory ---- */

int hipMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, memory_info(free_bytes, total_bytes));
}

int hipMalloc(void **address, size_t size) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                       memory_allocate(this_thread()->device, size, address));
}

int hipFree(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_free(false, address));
}

int hipHostMalloc(void **address, size_t size, unsigned flags) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                       WITHOUT(flags & ~7U, memory_allocate(PINNED, size, address)));
}

int hipHostFree(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_free(true, address));
}

static result check_properties(const th_hip_properties *properties) {
    REQUIRE(model.version >= 6, INVALID_VALUE, "this release lays the properties out differently");
    REQUIRE(properties->type == 1 && properties->location.type == 1, INVALID_VALUE,
            "the properties do not describe device memory");
    return OK;
}

int hipMemGetAllocationGranularity(size_t *granularity, const th_hip_properties *properties,
                                   int option) {
    return DRIVER_CALL(
        SETUP_CALL, NULL,
        THEN(check_properties(properties), WITHOUT(option & ~1, memory_granularity(granularity))));
}

int hipMemAddressReserve(void **address, size_t size, size_t alignment, void *hint,
                         unsigned long long flags) {
    (void)hint;
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls,
                       WITHOUT(flags, memory_reserve(size, alignment, address)));
}

int hipMemAddressFree(void *address, size_t size) {
    return DRIVER_CALL(UNSAFE_CALL, &model.map_calls, memory_unreserve(address, size));
}

int hipMemCreate(void **extent, size_t size, const th_hip_properties *properties,
                 unsigned long long flags) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                       THEN(check_properties(properties),
                            WITHOUT(flags, memory_create(properties->location.id, size, extent))));
}

int hipMemRelease(void *extent) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_release(extent));
}

int hipMemMap(void *address, size_t size, size_t offset, void *extent, unsigned long long flags) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls,
                       WITHOUT(offset | flags, memory_map(address, size, extent)));
}

int hipMemUnmap(void *address, size_t size) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_unmap(address, size));
}

static result set_access(void *address, size_t size, const th_hip_access *access, size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(memory_grant(address, size, access[i].location.type, access[i].location.id,
                         access[i].flags));
    return OK;
}

int hipMemSetAccess(void *address, size_t size, const th_hip_access *access, size_t count) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls, set_access(address, size, access, count));
}

/* ---- Events and streams ---- */

int hipEventCreateWithFlags(void **event, unsigned flags) {
    return DRIVER_CALL(STREAM_CALL | NEEDS_MEMORY, &model.event_creates,
                       WITHOUT(flags & ~7U, event_create(event)));
}

int hipEventDestroy(void *event) {
    return DRIVER_CALL(STREAM_CALL, NULL, event_destroy(event));
}

int hipEventRecord(void *event, void *stream) {
    return DRIVER_CALL(STREAM_CALL, &model.event_records, event_record(event, stream));
}

/* hip_event.cpp: an event counts as captured while the stream that recorded it is capturing, even
 * if the record came first. The thread's mode makes no difference. */
static result check_recorder(void *event) {
    event_facts *facts = NULL;
    TRY(event_look_up(event, &facts));
    return stream_exists(facts->last_stream) ? capture_forbid_event(facts->last_stream) : OK;
}

int hipEventQuery(void *event) {
    return DRIVER_CALL(UNSAFE_CALL, &model.event_queries,
                       THEN(check_recorder(event), event_query(event)));
}

int hipEventSynchronize(void *event) {
    return DRIVER_CALL(UNSAFE_CALL, &model.event_waits,
                       THEN(check_recorder(event), event_synchronize(event)));
}

int hipStreamCreateWithFlags(void **stream, unsigned flags) {
    return DRIVER_CALL(STREAM_CALL, NULL, WITHOUT(flags & ~1U, stream_create(flags == 0, stream)));
}

/* hip_stream.cpp, and HostQueue::terminate in rocclr: the host waits for the stream's work. */
int hipStreamDestroy(void *handle) {
    return DRIVER_CALL(STREAM_CALL, NULL, THEN(stream_synchronize(handle), stream_destroy(handle)));
}

/* hip_intercept.cpp: any handle may be asked about. */
int hipGetStreamDeviceId(void *handle) {
    int device = -1;
    (void)DRIVER_CALL(
        SETUP_CALL, NULL,
        (uintptr_t)handle <= 2 || stream_exists(handle) ? stream_device(handle, &device) : OK);
    return device;
}

/* hip_stream.cpp: nor can a stream wait for such an earlier event. That ruins nothing. */
static result await(void *stream, void *event) {
    event_facts *facts = NULL;
    int status = 0;
    TRY(event_look_up(event, &facts));
    TRY(stream_exists(facts->last_stream) ? capture_status(facts->last_stream, &status) : OK);
    return status == 1 && !facts->is_captured ? CAPTURE_ISOLATION : stream_wait(stream, event);
}

int hipStreamWaitEvent(void *stream, void *event, unsigned flags) {
    return DRIVER_CALL(STREAM_CALL, &model.stream_waits, WITHOUT(flags, await(stream, event)));
}

int hipStreamIsCapturing(void *stream, int *status) {
    return DRIVER_CALL(STREAM_CALL, NULL, capture_status(stream, status));
}

int hipDeviceSynchronize(void) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, device_synchronize());
}

int hipStreamSynchronize(void *stream) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, stream_synchronize(stream));
}

int hipMemsetAsync(void *address, int byte, size_t size, void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL, stream_fill(stream, address, byte, size));
}

int hipMemcpyAsync(void *target, const void *source, size_t size, int kind, void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL,
                       kind == 4 ? stream_copy(stream, target, source, size)
                                 : violation(INVALID_VALUE, "only hipMemcpyDefault is modelled"));
}
