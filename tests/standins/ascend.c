/* A stand-in for libacl_rt. Its numbers are written out, so that they check the backend's.
 *
 * A rule names its source: a file of CANN's runtime (hicann/runtime) or driver (hicann/driver). */
#include "../gpu/ascend_driver.h"
#include "model/device.h"
#include "model/model.h"

#include <string.h>

#define DECLARE(need, ...) STANDIN_DECLARE(__VA_ARGS__)
TH_ACL_FUNCTIONS(DECLARE)
CHECK_ACL_FUNCTIONS(DECLARE)

_Static_assert(sizeof(th_acl_properties) == 32 && offsetof(th_acl_properties, memory_kind) == 8 &&
                   offsetof(th_acl_properties, location.id) == 12 &&
                   offsetof(th_acl_properties, location.type) == 16,
               "aclrtPhysicalMemProp");
_Static_assert(sizeof(th_acl_access) == 24 && offsetof(th_acl_access, location) == 4,
               "aclrtMemAccessDesc");

/* Enabling a peer twice is no error, and a query answers through a pointer. */
const driver_rules driver = {.name = "libacl_rt",
                             .codes = {[INVALID_VALUE] = 107000,
                                       [OUT_OF_MEMORY] = 207001,
                                       [NOT_INITIALIZED] = 100001,
                                       [INVALID_DEVICE] = 107001,
                                       [NO_CONTEXT] = 107002,
                                       [INVALID_HANDLE] = 107000,
                                       [NOT_SUPPORTED] = 207000,
                                       [PEER_UNSUPPORTED] = 207000,
                                       [ILLEGAL_ADDRESS] = 507015,
                                       [CAPTURE_FORBIDS] = 107030,
                                       [CAPTURE_INVALIDATED] = 107027,
                                       [CAPTURE_ISOLATION] = 107027,
                                       [CAPTURED_EVENT] = 107027,
                                       [OTHER_CONTEXT] = 107003,
                                       [NO_EVENTS] = 207007,
                                       [INJECTED] = 507899},
                             .granularity = 2 << 20,
                             .mapping_grants_access = true};

/* ---- Devices and contexts ---- */

int aclInit(const char *configuration) {
    (void)configuration;
    bool is_repeat = false;
    const int code = DRIVER_CALL(CAN_FAIL, NULL, (is_repeat = model.is_started, model_start()));
    return code == 0 && is_repeat ? 100002 : code;
}

const char *aclGetRecentErrMsg(void) {
    const int code = take_last_error();
    return code != 0 ? code_text(code) : NULL;
}

int aclrtGetDeviceCount(uint32_t *count) {
    return DRIVER_CALL(SETUP_CALL, NULL, (*count = (uint32_t)model.devices, OK));
}

const char *aclrtGetSocName(void) {
    return standin_get("early_chip") ? "Ascend910A" : "Ascend910B1";
}

int aclrtSetDevice(int32_t device) {
    return DRIVER_CALL(SETUP_CALL | CAN_FAIL, NULL,
                       THEN(device_retain(device), (this_thread()->device = device, OK)));
}

static result reset_device(int device) {
    TRY(device_release(device));
    if (model.references[device] == 0 && this_thread()->device == device)
        this_thread()->device = STANDIN_NO_DEVICE;
    return OK;
}

int aclrtResetDevice(int32_t device) {
    return DRIVER_CALL(SETUP_CALL, NULL, reset_device(device));
}

int aclrtGetCurrentContext(void **context) {
    return DRIVER_CALL(SETUP_CALL, NULL,
                       (*context = context_of(this_thread()->device)) != NULL ? OK : NO_CONTEXT);
}

int aclrtSetCurrentContext(void *context) {
    int device = 0;
    return DRIVER_CALL(SETUP_CALL, NULL,
                       THEN(context_find(context, &device), (this_thread()->device = device, OK)));
}

/* runtime, docs/zh/api_ref: early chips have no UUID, and cannot capture. */
#define ON_LATE_CHIPS(action) (model.early_chip ? NOT_SUPPORTED : (action))

int aclrtDeviceGetUuid(int32_t device, th_acl_uuid *uuid) {
    return DRIVER_CALL(SETUP_CALL, NULL, ON_LATE_CHIPS(device_uuid(device, uuid->bytes)));
}

static result number_on_host(int32_t device, int32_t *number) {
    TRY(device_check(device));
    *number = device + (int32_t)model.hidden_devices;
    return OK;
}

int aclrtGetLogicDevIdByUserDevId(int32_t device, int32_t *logical) {
    return DRIVER_CALL(SETUP_CALL, NULL, number_on_host(device, logical));
}

/* runtime, api_c_device.cc: despite its name, it takes the user's number. */
int aclrtGetPhyDevIdByLogicDevId(int32_t device, int32_t *physical) {
    return DRIVER_CALL(SETUP_CALL, NULL, number_on_host(device, physical));
}

int aclrtDeviceEnablePeerAccess(int32_t owner, uint32_t flags) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, WITHOUT(flags, memory_enable_peer(owner)));
}

int aclmdlRICaptureThreadExchangeMode(int *mode) {
    return DRIVER_CALL(SETUP_CALL, NULL, ON_LATE_CHIPS(exchange_capture_mode(mode)));
}

/* ---- Memory ---- */

int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total_bytes) {
    return DRIVER_CALL(UNSAFE_CALL, NULL,
                       kind == 1 ? memory_info(free_bytes, total_bytes)
                                 : violation(INVALID_VALUE, "only ACL_HBM_MEM is modelled"));
}

int aclrtMallocAlign32(void **address, size_t size, int policy) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                       WITHOUT(policy & ~7, memory_allocate(this_thread()->device,
                                                            (size + 31) / 32 * 32, address)));
}

int aclrtFree(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_free(false, address));
}

int aclrtMallocHost(void **address, size_t size) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.allocate_calls,
                       memory_allocate(PINNED, size, address));
}

int aclrtFreeHost(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_free(true, address));
}

static result check_properties(const th_acl_properties *properties) {
    REQUIRE(properties->handle_type == 0 && properties->allocation_type == 0 &&
                properties->memory_kind == 4 && properties->location.type == 1 &&
                properties->reserved == 0,
            INVALID_VALUE, "the properties do not describe huge pages on a device");
    return OK;
}

int aclrtMemGetAllocationGranularity(th_acl_properties *properties, int option,
                                     size_t *granularity) {
    return DRIVER_CALL(
        SETUP_CALL, NULL,
        THEN(check_properties(properties), WITHOUT(option & ~1, memory_granularity(granularity))));
}

/* driver, ascend_hal_base.h: the bound holds for all chips but the 950, which has more memory. */
static result reserve(size_t size, void **address) {
    const int64_t largest = INT64_C(128) << 30;
    REQUIRE(size <= (size_t)largest || model.capacity > largest, INVALID_VALUE,
            "one reservation is at most 128 GiB");
    return memory_reserve(size, 0, address);
}

int aclrtReserveMemAddress(void **address, size_t size, size_t alignment, void *hint,
                           uint64_t flags) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls,
                       WITHOUT(alignment | (uintptr_t)hint | flags >> 1, reserve(size, address)));
}

int aclrtReleaseMemAddress(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.map_calls, memory_unreserve(address, WHOLE));
}

int aclrtMallocPhysical(void **extent, size_t size, const th_acl_properties *properties,
                        uint64_t flags) {
    return DRIVER_CALL(
        ALLOCATING_CALL, &model.allocate_calls,
        THEN(check_properties(properties),
             WITHOUT(flags, memory_create((int)properties->location.id, size, extent))));
}

int aclrtFreePhysical(void *extent) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_release(extent));
}

int aclrtMapMem(void *address, size_t size, size_t offset, void *extent, uint64_t flags) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls,
                       WITHOUT(offset | flags, memory_map(address, size, extent)));
}

int aclrtUnmapMem(void *address) {
    return DRIVER_CALL(UNSAFE_CALL, &model.free_calls, memory_unmap(address, WHOLE));
}

/* runtime, npu_driver_mem.cc: the array goes to the driver as it is. The driver's entries have 20
 * bytes and not 24 (ascend_hal_define.h), and its device numbers count hidden chips too. */
static result set_access(void *address, size_t size, const th_acl_access *access, size_t count) {
    if (!model.grants)
        return NOT_SUPPORTED;
    REQUIRE(count == 1, NOT_SUPPORTED, "the driver can read only the first entry");
    const int device = (int)access->location.id - (int)model.hidden_devices;
    return memory_grant(address, size, access->location.type, device, access->flags);
}

int aclrtMemSetAccess(void *address, size_t size, th_acl_access *access, size_t count) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls, set_access(address, size, access, count));
}

/* ---- Events and streams ---- */

/* runtime, api_impl.cc: work, records and waits need the stream's own context. */
static result check_context(void *stream) {
    int device = 0;
    TRY(stream_device(stream, &device));
    REQUIRE(device == this_thread()->device, OTHER_CONTEXT, "the stream is another context's");
    return OK;
}

/* runtime, api_error.cc. Events for other processes are not modelled. */
static result create_event(void **event, uint32_t flags) {
    event_facts *facts = NULL;
    REQUIRE(flags > 0 && flags < 16, INVALID_VALUE, "these are not an event's flags");
    TRY(event_create(event));
    TRY(event_look_up(*event, &facts));
    facts->refuses_waits = !(flags & 1);
    return OK;
}

int aclrtCreateEventExWithFlag(void **event, uint32_t flags) {
    return DRIVER_CALL(STREAM_CALL | NEEDS_MEMORY, &model.event_creates,
                       create_event(event, flags));
}

int aclrtDestroyEvent(void *event) {
    return DRIVER_CALL(STREAM_CALL, NULL, event_destroy(event));
}

/* runtime, event.cc: a record holds one of the chip's events until it has run. If none comes free,
 * the runtime gives up after 1000 tries. */
static result record(void *event, void *stream) {
    TRY(check_context(stream));
    const bool is_full = model.live_events >= model.most_events &&
                         events_unfinished(this_thread()->device) >= model.most_events;
    return is_full ? NO_EVENTS : event_record(event, stream);
}

int aclrtRecordEvent(void *event, void *stream) {
    return DRIVER_CALL(STREAM_CALL, &model.event_records, record(event, stream));
}

static result query(void *event, int *status) {
    const result outcome = event_query(event);
    *status = outcome == OK;
    return outcome;
}

int aclrtQueryEventStatus(void *event, int *status) {
    return DRIVER_CALL(UNSAFE_CALL, &model.event_queries, query(event, status));
}

int aclrtSynchronizeEvent(void *event) {
    return DRIVER_CALL(UNSAFE_CALL, &model.event_waits, event_synchronize(event));
}

int aclrtCreateStream(void **stream) {
    return DRIVER_CALL(STREAM_CALL, NULL, stream_create(false, stream));
}

int aclrtDestroyStream(void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL,
                       THEN(stream_require_idle(stream), stream_destroy(stream)));
}

/* runtime, api_error.cc: an event needs ACL_EVENT_SYNC. event.cc: an early chip does not wait for
 * another chip's event, and reports success. */
static result await(void *stream, void *event) {
    event_facts *facts = NULL;
    TRY(event_look_up(event, &facts));
    if (facts->refuses_waits)
        return NOT_SUPPORTED;
    TRY(check_context(stream));
    const bool is_ignored = model.early_chip && facts->device != this_thread()->device;
    return is_ignored ? OK : stream_wait(stream, event);
}

int aclrtStreamWaitEvent(void *stream, void *event) {
    return DRIVER_CALL(STREAM_CALL, &model.stream_waits, await(stream, event));
}

int aclrtSynchronizeDevice(void) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, device_synchronize());
}

int aclrtSynchronizeStream(void *stream) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, stream_synchronize(stream));
}

/* runtime, aclrt_impl/model_ri.cpp: the default stream has no name here. */
static result ask_capture(void *stream, int *status) {
    REQUIRE(stream != NULL, INVALID_VALUE, "the stream is NULL");
    return ON_LATE_CHIPS(capture_status(stream, status));
}

int aclmdlRICaptureGetInfo(void *stream, int *status, void **graph) {
    const int code = DRIVER_CALL(STREAM_CALL, NULL, ask_capture(stream, status));
    *graph = code == 0 && *status == 1 ? standin_graph_of(stream) : NULL;
    return code;
}

int aclmdlRICaptureBegin(void *stream, int mode) {
    return DRIVER_CALL(STREAM_CALL, NULL, ON_LATE_CHIPS(capture_begin(stream, mode)));
}

int aclmdlRICaptureEnd(void *stream, void **graph) {
    return DRIVER_CALL(STREAM_CALL, NULL, capture_end(stream, graph));
}

int aclmdlRIExecuteAsync(void *graph, void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL, graph_launch(graph, stream));
}

/* Here 1 is "not ready", the reverse of an event's status. */
static result query_stream(void *stream, int *status) {
    void *event = NULL;
    TRY(event_create(&event));
    const result outcome = event_record(event, stream);
    *status = event_query(event) != OK;
    TRY(event_destroy(event));
    return outcome;
}

int aclrtStreamQuery(void *stream, int *status) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, query_stream(stream, status));
}

static result check_room(size_t room, size_t size) {
    REQUIRE(size <= room, INVALID_VALUE, "the size exceeds the target's");
    return OK;
}

/* runtime, memory_common.cc: host memory is filled at once, whatever the stream holds. */
static result fill(void *address, int byte, size_t size, void *stream) {
    TRY(check_context(stream));
    if (!memory_is_pinned(address))
        return stream_fill(stream, address, byte, size);
    TRY(memory_check(this_thread()->device, address, size));
    if (model.holds_bytes)
        memset(address, byte, size);
    return OK;
}

int aclrtMemsetAsync(void *address, size_t room, int32_t byte, size_t size, void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL,
                       THEN(check_room(room, size), fill(address, byte, size, stream)));
}

static bool is_on_device(const void *address) {
    return !memory_is_pageable(address) && !memory_is_pinned(address);
}

static result check_copy(void *target, size_t room, const void *source, size_t size, int kind) {
    REQUIRE(kind == is_on_device(target) + 2 * is_on_device(source), INVALID_VALUE,
            "the kind of copy does not fit the addresses");
    return check_room(room, size);
}

/* runtime, docs/zh/api_ref: a copy within the host cannot be queued. */
static result queue_copy(void *target, const void *source, size_t size, int kind, void *stream) {
    REQUIRE(kind != 0, NOT_SUPPORTED, "the copy is within the host");
    TRY(check_context(stream));
    return stream_copy(stream, target, source, size);
}

int aclrtMemcpyAsync(void *target, size_t room, const void *source, size_t size, int kind,
                     void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL,
                       THEN(check_copy(target, room, source, size, kind),
                            queue_copy(target, source, size, kind, stream)));
}

int aclrtMemcpy(void *target, size_t room, const void *source, size_t size, int kind) {
    return DRIVER_CALL(
        UNSAFE_CALL, NULL,
        THEN(check_copy(target, room, source, size, kind), copy_now(target, source, size)));
}
