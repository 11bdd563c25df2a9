/* A stand-in for libacl_rt. Its numbers are written out, so that they check the backend's. */
#include "backend/ascend/api.h"
#include "model/device.h"
#include "model/model.h"

#define DECLARE(need, ...) STANDIN_DECLARE(__VA_ARGS__)
TH_ACL_FUNCTIONS(DECLARE)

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

int aclrtDeviceGetUuid(int32_t device, th_acl_uuid *uuid) {
    return DRIVER_CALL(SETUP_CALL, NULL, device_uuid(device, uuid->bytes));
}

int aclrtDeviceEnablePeerAccess(int32_t owner, uint32_t flags) {
    return DRIVER_CALL(UNSAFE_CALL, NULL, WITHOUT(flags, memory_enable_peer(owner)));
}

int aclmdlRICaptureThreadExchangeMode(int *mode) {
    return DRIVER_CALL(SETUP_CALL, NULL, exchange_capture_mode(mode));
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

int aclrtReserveMemAddress(void **address, size_t size, size_t alignment, void *hint,
                           uint64_t flags) {
    return DRIVER_CALL(
        ALLOCATING_CALL, &model.map_calls,
        WITHOUT(alignment | (uintptr_t)hint | flags >> 1, memory_reserve(size, 0, address)));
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

static result set_access(void *address, size_t size, const th_acl_access *access, size_t count) {
    for (size_t i = 0; i < count; i++)
        TRY(memory_grant(address, size, access[i].location.type, (int)access[i].location.id,
                         access[i].flags));
    return OK;
}

int aclrtMemSetAccess(void *address, size_t size, th_acl_access *access, size_t count) {
    return DRIVER_CALL(ALLOCATING_CALL, &model.map_calls, set_access(address, size, access, count));
}

/* ---- Events and streams ---- */

int aclrtCreateEventExWithFlag(void **event, uint32_t flags) {
    return DRIVER_CALL(
        STREAM_CALL | NEEDS_MEMORY, &model.event_creates,
        flags & 1
            ? event_create(event)
            : violation(INVALID_VALUE, "no stream could wait for an event without ACL_EVENT_SYNC"));
}

int aclrtDestroyEvent(void *event) {
    return DRIVER_CALL(STREAM_CALL, NULL, event_destroy(event));
}

int aclrtRecordEvent(void *event, void *stream) {
    return DRIVER_CALL(STREAM_CALL, &model.event_records, event_record(event, stream));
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

int aclrtStreamWaitEvent(void *stream, void *event) {
    return DRIVER_CALL(STREAM_CALL, &model.stream_waits, stream_wait(stream, event));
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
    return capture_status(stream, status);
}

int aclmdlRICaptureGetInfo(void *stream, int *status, void **graph) {
    *graph = NULL;
    return DRIVER_CALL(STREAM_CALL, NULL, ask_capture(stream, status));
}

static result check_room(size_t room, size_t size) {
    REQUIRE(size <= room, INVALID_VALUE, "the size exceeds the target's");
    return OK;
}

int aclrtMemsetAsync(void *address, size_t room, int32_t byte, size_t size, void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL,
                       THEN(check_room(room, size), stream_fill(stream, address, byte, size)));
}

static bool is_on_device(const void *address) {
    return !memory_is_pageable(address) && !memory_is_pinned(address);
}

static result check_copy(void *target, size_t room, const void *source, size_t size, int kind) {
    REQUIRE(kind == is_on_device(target) + 2 * is_on_device(source), INVALID_VALUE,
            "the kind of copy does not fit the addresses");
    return check_room(room, size);
}

int aclrtMemcpyAsync(void *target, size_t room, const void *source, size_t size, int kind,
                     void *stream) {
    return DRIVER_CALL(STREAM_CALL, NULL,
                       THEN(check_copy(target, room, source, size, kind),
                            stream_copy(stream, target, source, size)));
}

int aclrtMemcpy(void *target, size_t room, const void *source, size_t size, int kind) {
    return DRIVER_CALL(
        UNSAFE_CALL, NULL,
        THEN(check_copy(target, room, source, size, kind), copy_now(target, source, size)));
}
