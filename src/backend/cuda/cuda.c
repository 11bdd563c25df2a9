/* NVIDIA GPUs, through the driver API and each device's primary context. */
#include "backend/card.h"
#include "backend/cuda/api.h"

#include <stdio.h>
#include <string.h>

#define POINTER(name, ...) th_cu_result (*name)(__VA_ARGS__);
static struct { TH_CUDA_FUNCTIONS(POINTER) } api;

#define SYMBOL(name, ...) {#name, &api.name, TH_REQUIRED},
static const th_symbol symbols[] = {TH_CUDA_FUNCTIONS(SYMBOL){0}};
static const char *const names[] = {"libcuda.so.1", NULL};
static th_library library = {.names = names, .symbols = symbols};

/* ---- Devices and contexts ---- */

static void explain(int code, char *text, size_t size) {
    /* The stub answers these two calls with the same error. */
    const bool is_stub = code == TH_CUDA_ERROR_STUB_LIBRARY;
    const char *name = is_stub ? "CUDA_ERROR_STUB_LIBRARY" : NULL;
    const char *description = is_stub ? "libcuda.so.1 is the toolkit's stub, not a driver" : NULL;
    if (!is_stub) {
        (void)api.cuGetErrorName(code, &name);
        (void)api.cuGetErrorString(code, &description);
    }
    (void)snprintf(text, size, "%s: %s", name != NULL ? name : "no name",
                   description != NULL ? description : "no text");
}

static bool means_no_room(int code) {
    return code == TH_CUDA_ERROR_OUT_OF_MEMORY;
}

static int start(int *card_count) {
    const int code = api.cuInit(0);
    if (code == TH_CUDA_ERROR_NO_DEVICE)
        return 0;
    return code != 0 ? code : api.cuDeviceGetCount(card_count);
}

static int retain(th_card *card) {
    const int code = api.cuDeviceGet(&card->index, card->index);
    return code != 0 ? code : api.cuDevicePrimaryCtxRetain(&card->context, card->index);
}

static void release_card(const th_card *card) {
    (void)api.cuDevicePrimaryCtxRelease_v2(card->index);
}

static bool has(const th_card *card, th_cu_attribute attribute) {
    int value = 0;
    return api.cuDeviceGetAttribute(&value, attribute, card->index) == 0 && value != 0;
}

/* Network cards and other processes can reach plain allocations, but extents only if they ask. */
static th_cu_properties properties_of(const th_card *card) {
    return (th_cu_properties){
        .type = TH_CU_MEM_ALLOCATION_TYPE_PINNED,
        .requested_handle_types =
            card->has_descriptors ? TH_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location = {TH_CU_MEM_LOCATION_TYPE_DEVICE, card->index},
        .is_rdma_capable = card->has_remote_access};
}

static int describe(th_card *card) {
    th_cu_uuid uuid;
    const int code = api.cuDeviceGetUuid_v2(&uuid, card->index);
    if (code != 0)
        return code;
    th_card_set_uuid(card, "GPU", uuid.bytes);
    card->has_virtual_memory =
        has(card, TH_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
    if (!card->has_virtual_memory)
        return 0;
    card->has_remote_access =
        has(card, TH_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    card->has_descriptors =
        has(card, TH_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    const th_cu_properties properties = properties_of(card);
    return api.cuMemGetAllocationGranularity(&card->granularity, &properties,
                                             TH_CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static int make_current(const th_card *card, void **former) {
    const int code = api.cuCtxGetCurrent(former);
    return code != 0 || *former == card->context ? code : api.cuCtxPushCurrent_v2(card->context);
}

static void restore(const th_card *card, void *former) {
    if (former != card->context) {
        th_cu_context popped = NULL;
        (void)api.cuCtxPopCurrent_v2(&popped);
    }
}

static int exchange_capture_mode(int *mode) {
    return api.cuThreadExchangeStreamCaptureMode(mode);
}

static int open_to_current(const th_card *card) {
    const int code = api.cuCtxEnablePeerAccess(card->context, 0);
    return code == TH_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED ? 0 : code;
}

static tally_status enable_peer(void *card, void *peer) {
    return th_card_add_peer(card, peer, open_to_current);
}

/* ---- Memory ---- */

static tally_status memory_info(void *card, int64_t *free_bytes, int64_t *total_bytes) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.cuMemGetInfo_v2((size_t *)free_bytes, (size_t *)total_bytes));
}

static tally_status allocate(void *card, uint64_t size, uint64_t *address) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemAlloc_v2(address, size));
}

static tally_status free_segment(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemFree_v2(address));
}

/* Some drivers call a size that they cannot pin an invalid value. No other argument can be one. */
static int pin_new(void **made, uint64_t size) {
    const int code = api.cuMemHostAlloc(made, size, TH_CU_MEMHOSTALLOC_PORTABLE);
    return code == TH_CUDA_ERROR_INVALID_VALUE ? TH_CUDA_ERROR_OUT_OF_MEMORY : code;
}

static tally_status allocate_pinned(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(TH_ON_CARD(card, TH_RELAXED, pin_new(&made, size)), &made, address);
}

static tally_status free_pinned(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemFreeHost(th_pointer_to(address)));
}

static tally_status reserve(void *card, uint64_t size, uint64_t *address) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.cuMemAddressReserve(address, size, th_card_page(card), 0, 0));
}

static tally_status unreserve(void *card, uint64_t address, uint64_t size) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemAddressFree(address, size));
}

static tally_status create(void *card, uint64_t size, uint64_t *extent) {
    const th_cu_properties properties = properties_of(card);
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemCreate(extent, size, &properties, 0));
}

static tally_status release(void *card, uint64_t extent, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemRelease(extent));
}

static tally_status map(void *card, uint64_t address, uint64_t size, uint64_t extent) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemMap(address, size, 0, extent, 0));
}

static tally_status unmap(void *card, uint64_t address, uint64_t size) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemUnmap(address, size));
}

static tally_status set_access(void *card, uint64_t address, uint64_t size) {
    int users[TH_MAX_CARDS];
    th_cu_access access[TH_MAX_CARDS];
    const size_t count = th_card_users(card, users);
    for (size_t i = 0; i < count; i++) {
        access[i] = (th_cu_access){{TH_CU_MEM_LOCATION_TYPE_DEVICE, users[i]},
                                   TH_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    }
    return TH_ON_CARD(card, TH_RELAXED, api.cuMemSetAccess(address, size, access, count));
}

/* ---- Sharing with other processes ---- */

static tally_status export_extent(void *card, uint64_t extent, int32_t *descriptor) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.cuMemExportToShareableHandle(
                          descriptor, extent, TH_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
}

static tally_status import_extent(void *card, int32_t descriptor, uint64_t *extent) {
    return TH_ON_CARD(
        card, TH_RELAXED,
        api.cuMemImportFromShareableHandle(extent, th_pointer_to((uint64_t)descriptor),
                                           TH_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
}

_Static_assert(sizeof(th_cu_ipc_handle) == TALLY_SEGMENT_NAME_SIZE, "a name is a handle");

static tally_status export_segment(void *card, uint64_t address, uint8_t *name) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuIpcGetMemHandle((th_cu_ipc_handle *)name, address));
}

static tally_status import_segment(void *card, const uint8_t *name, uint64_t *address) {
    th_cu_ipc_handle handle;
    memcpy(&handle, name, sizeof handle);
    return TH_ON_CARD(
        card, TH_RELAXED,
        api.cuIpcOpenMemHandle_v2(address, handle, TH_CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
}

static tally_status close_segment(void *card, uint64_t address) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuIpcCloseMemHandle(address));
}

/* ---- Events and streams ---- */

static tally_status event_create(void *card, void **event) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuEventCreate(event, TH_CU_EVENT_DISABLE_TIMING));
}

static tally_status event_destroy(void *card, void *event) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuEventDestroy_v2(event));
}

static int record_if_own(const th_card *card, void *event, tally_stream stream, void **context) {
    const int code = api.cuStreamGetCtx(stream, context);
    return code != 0 || *context != card->context ? code : api.cuEventRecord(event, stream);
}

static tally_status event_record(void *context, void *event, tally_stream stream) {
    th_card *card = context;
    th_card owner = {.vendor = card->vendor};
    TH_TRY(TH_ON_CARD(card, TH_CALLERS_MODE, record_if_own(card, event, stream, &owner.context)));
    return owner.context == card->context ? TALLY_OK
                                          : th_card_relay(card, event, &owner, stream, NULL);
}

static int query(void *event, int32_t *done) {
    const int code = api.cuEventQuery(event);
    *done = code == 0;
    return code == TH_CUDA_ERROR_NOT_READY ? 0 : code;
}

static tally_status event_query(void *card, void *event, int32_t *done) {
    return TH_ON_CARD(card, TH_RELAXED, query(event, done));
}

static tally_status event_synchronize(void *card, void *event) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuEventSynchronize(event));
}

static tally_status synchronize_device(void *card) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuCtxSynchronize());
}

static tally_status stream_wait(void *card, tally_stream stream, void *event) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.cuStreamWaitEvent(stream, event, 0));
}

/* While a blocking stream captures, the default stream is out of bounds too. */
static int ask_capture(tally_stream stream, int32_t *is_capturing) {
    th_cu_capture_status status = TH_CU_STREAM_CAPTURE_STATUS_NONE;
    const int code = api.cuStreamIsCapturing(stream, &status);
    const bool is_implied = code == TH_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *is_capturing = is_implied || status != TH_CU_STREAM_CAPTURE_STATUS_NONE;
    return is_implied ? 0 : code;
}

static tally_status stream_is_capturing(void *card, tally_stream stream, int32_t *is_capturing) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, ask_capture(stream, is_capturing));
}

/* ---- Checks with real data ---- */

static tally_status stream_create(void *card, tally_stream *stream) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuStreamCreate(stream, TH_CU_STREAM_NON_BLOCKING));
}

static tally_status stream_destroy(void *card, tally_stream stream) {
    return TH_ON_CARD(card, TH_RELAXED, api.cuStreamDestroy_v2(stream));
}

static tally_status fill(void *card, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.cuMemsetD8Async(address, byte, size, stream));
}

static tally_status copy(void *card, tally_stream stream, uint64_t target, uint64_t source,
                         uint64_t size) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.cuMemcpyAsync(target, source, size, stream));
}

static tally_status read_back(void *card, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    TH_TRY(copy(card, stream, th_address_of(target), source, size));
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.cuStreamSynchronize(stream));
}

static const tally_backend backend = {
    .name = "cuda",
    .flags = TALLY_BACKEND_ALIASING,
    .alignment = 512,
    .per_thread_stream = TH_CU_STREAM_PER_THREAD,
    TH_CARD_CALLBACKS,
    .export_extent = export_extent,
    .import_extent = import_extent,
    .export_segment = export_segment,
    .import_segment = import_segment,
    .close_segment = close_segment,
};

const th_vendor th_cuda = {
    .pinned_name = "cuda-pinned",
    .pinned_alignment = 256,
    TH_VENDOR_CALLBACKS,
};
