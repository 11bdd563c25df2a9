/* Huawei's Ascend NPUs, through AscendCL and each device's default context. Its free and unmap wait
 * for nothing, which suits the pool: that gives memory back only after an event says it is idle. */
#include "backend/ascend/api.h"
#include "backend/card.h"

#include <stdio.h>

#define POINTER(need, result, name, ...) result (*name)(__VA_ARGS__);
static struct { TH_ACL_FUNCTIONS(POINTER) } api;

#define SYMBOL(need, result, name, ...) {#name, &api.name, need},
static const th_symbol symbols[] = {TH_ACL_FUNCTIONS(SYMBOL){0}};
static const char *const names[] = {"libacl_rt.so", "libascendcl.so", NULL};
static th_library library = {.names = names, .symbols = symbols};

/* ---- Devices and contexts ---- */

static void explain(int code, char *text, size_t size) {
    (void)code;
    const char *recent = api.aclGetRecentErrMsg != NULL ? api.aclGetRecentErrMsg() : NULL;
    (void)snprintf(text, size, "%s", recent != NULL && recent[0] != '\0' ? recent : "no text");
}

static bool means_no_room(int code) {
    return code == TH_ACL_ERROR_OUT_OF_MEMORY || code == TH_ACL_ERROR_DEVICE_OUT_OF_MEMORY;
}

/* aclFinalize is never called: it would undo the framework's aclInit too. */
static int start(int *card_count) {
    uint32_t count = 0;
    int code = api.aclInit(NULL);
    if (code == 0 || code == TH_ACL_ERROR_REPEAT_INITIALIZE)
        code = api.aclrtGetDeviceCount(&count);
    *card_count = (int)count;
    return code;
}

static void *current_context(void) {
    void *context = NULL;
    return api.aclrtGetCurrentContext(&context) == 0 ? context : NULL;
}

static int make_current(const th_card *card, void **former) {
    *former = current_context();
    return *former == card->context ? 0 : api.aclrtSetCurrentContext(card->context);
}

/* A thread that had no context keeps ours, since AscendCL cannot take one away. */
static void restore(const th_card *card, void *former) {
    if (former != NULL && former != card->context)
        (void)api.aclrtSetCurrentContext(former);
}

static int ask_uuid(const th_card *card, th_acl_uuid *uuid) {
    return api.aclrtDeviceGetUuid != NULL ? api.aclrtDeviceGetUuid(card->index, uuid) : -1;
}

/* An early chip that is told to wait for another chip's event reports success at once. No call
 * says whose an event is, so there the host waits. Those are the chips that have no UUID. */
static bool may_ignore_waits(const th_card *card) {
    th_acl_uuid uuid;
    uint32_t count = 0;
    return ask_uuid(card, &uuid) == TH_ACL_ERROR_NOT_SUPPORTED &&
           (api.aclrtGetDeviceCount(&count) != 0 || count > 1);
}

static int retain(th_card *card) {
    void *former = current_context();
    int code = api.aclrtSetDevice(card->index);
    if (code != 0)
        return code;
    code = api.aclrtGetCurrentContext(&card->context);
    if (code != 0)
        (void)api.aclrtResetDevice(card->index);
    card->lacks_stream_waits = may_ignore_waits(card);
    restore(card, former);
    return code;
}

static void release_card(const th_card *card) {
    void *former = current_context();
    (void)api.aclrtResetDevice(card->index);
    restore(card, former);
}

static th_acl_location location_of(int index) {
    return (th_acl_location){.id = (uint32_t)index, .type = TH_ACL_LOCATION_TYPE_DEVICE};
}

static th_acl_properties properties_of(const th_card *card) {
    return (th_acl_properties){.memory_kind = TH_ACL_HBM_MEM_HUGE,
                               .location = location_of(card->index)};
}

/* No attribute says whether a board has virtual memory, so we try it. */
static bool probe_virtual_memory(th_card *card) {
    th_acl_properties properties = properties_of(card);
    size_t granularity = 0;
    void *range = NULL;
    if (api.aclrtMemGetAllocationGranularity != NULL &&
        api.aclrtMemGetAllocationGranularity(&properties, TH_ACL_GRANULARITY_MINIMUM,
                                             &granularity) == 0)
        card->granularity = granularity;
    return api.aclrtReserveMemAddress(&range, th_card_page(card), 0, NULL, 0) == 0 &&
           api.aclrtReleaseMemAddress(range) == 0;
}

/* Only the physical number is the same in every process. The call that gives it takes the user's
 * number, despite its name. */
static void identify(th_card *card) {
    th_acl_uuid uuid;
    int32_t physical = 0;
    if (ask_uuid(card, &uuid) == 0)
        th_card_set_uuid(card, "NPU", uuid.bytes);
    else if (api.aclrtGetPhyDevIdByLogicDevId != NULL &&
             api.aclrtGetPhyDevIdByLogicDevId(card->index, &physical) == 0)
        (void)snprintf(card->identity, sizeof card->identity, "NPU-physical-%d", (int)physical);
}

/* The driver bounds a reservation on the Ascend 310 and 910, none of which has more memory. */
static uint64_t largest_reservation(void) {
    const uint64_t bound = 128 * TH_GIB;
    size_t free_bytes = 0;
    size_t total = 0;
    return api.aclrtGetMemInfo(TH_ACL_HBM_MEM, &free_bytes, &total) == 0 && total > bound ? 0
                                                                                          : bound;
}

static int describe(th_card *card) {
    identify(card);
    card->has_virtual_memory = probe_virtual_memory(card);
    card->max_reservation = largest_reservation();
    return 0;
}

static int exchange_capture_mode(int *mode) {
    return api.aclmdlRICaptureThreadExchangeMode != NULL
               ? api.aclmdlRICaptureThreadExchangeMode(mode)
               : TH_ACL_ERROR_NOT_SUPPORTED;
}

static int open_to_current(const th_card *card) {
    return api.aclrtDeviceEnablePeerAccess(card->index, 0);
}

static tally_status enable_peer(void *card, void *peer) {
    return th_card_add_peer(card, peer, open_to_current);
}

/* ---- Memory ---- */

static tally_status memory_info(void *card, int64_t *free_bytes, int64_t *total_bytes) {
    return TH_ON_CARD(
        card, TH_RELAXED,
        api.aclrtGetMemInfo(TH_ACL_HBM_MEM, (size_t *)free_bytes, (size_t *)total_bytes));
}

/* aclrtMalloc would add 32 bytes, and with them a whole page. The pool pads each block itself. */
static tally_status allocate(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(
        TH_ON_CARD(card, TH_RELAXED, api.aclrtMallocAlign32(&made, size, TH_ACL_MALLOC_HUGE_FIRST)),
        &made, address);
}

static tally_status free_segment(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtFree(th_pointer_to(address)));
}

static tally_status allocate_pinned(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(TH_ON_CARD(card, TH_RELAXED, api.aclrtMallocHost(&made, size)), &made,
                           address);
}

static tally_status free_pinned(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtFreeHost(th_pointer_to(address)));
}

static tally_status reserve(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(
        TH_ON_CARD(card, TH_RELAXED, api.aclrtReserveMemAddress(&made, size, 0, NULL, 0)), &made,
        address);
}

static tally_status unreserve(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtReleaseMemAddress(th_pointer_to(address)));
}

static tally_status create(void *card, uint64_t size, uint64_t *extent) {
    const th_acl_properties properties = properties_of(card);
    void *made = NULL;
    return th_keep_pointer(
        TH_ON_CARD(card, TH_RELAXED, api.aclrtMallocPhysical(&made, size, &properties, 0)), &made,
        extent);
}

static tally_status release(void *card, uint64_t extent, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtFreePhysical(th_pointer_to(extent)));
}

/* ---- Mappings ----
 *
 * aclrtMemSetAccess takes exactly one mapping, and set_access may span several, so we note the size
 * of each. */

static tally_status map(void *card, uint64_t address, uint64_t size, uint64_t extent) {
    if (th_card_recall(card, address) != 0)
        return tally_backend_error(0, "already mapped");
    TH_TRY(th_card_note(card, address, size));
    const tally_status status =
        TH_ON_CARD(card, TH_RELAXED,
                   api.aclrtMapMem(th_pointer_to(address), size, 0, th_pointer_to(extent), 0));
    if (status != TALLY_OK)
        th_card_forget(card, address);
    return status;
}

static tally_status unmap(void *card, uint64_t address, uint64_t size) {
    (void)size;
    TH_TRY(TH_ON_CARD(card, TH_RELAXED, api.aclrtUnmapMem(th_pointer_to(address))));
    th_card_forget(card, address);
    return TALLY_OK;
}

/* The runtime hands the entries to the driver as they are. That reads only the first one rightly,
 * and numbers chips as if ASCEND_RT_VISIBLE_DEVICES were not set. A driver that is older than the
 * call has no rights per mapping. */
static int grant(uint64_t address, uint64_t size, int peer) {
    int32_t logical = 0;
    int code = api.aclrtGetLogicDevIdByUserDevId(peer, &logical);
    if (code == 0) {
        th_acl_access access = {.flags = TH_ACL_ACCESS_READ_WRITE,
                                .location = location_of(logical)};
        code = api.aclrtMemSetAccess(th_pointer_to(address), size, &access, 1);
    }
    return code == TH_ACL_ERROR_NOT_SUPPORTED ? 0 : code;
}

/* The owner has access from the start, so this is for peers alone. */
static tally_status set_access(void *card, uint64_t address, uint64_t size) {
    int users[TH_MAX_CARDS];
    const size_t count = th_card_users(card, users);
    if (count == 1 || api.aclrtMemSetAccess == NULL)
        return TALLY_OK;
    if (api.aclrtGetLogicDevIdByUserDevId == NULL)
        return tally_backend_error(0, "peers need aclrtGetLogicDevIdByUserDevId");
    for (const uint64_t end = address + size; address < end;) {
        const uint64_t mapped = th_card_recall(card, address);
        if (mapped == 0)
            return tally_backend_error(0, "the range is not made of whole mappings");
        for (size_t i = 1; i < count; i++)
            TH_TRY(TH_ON_CARD(card, TH_RELAXED, grant(address, mapped, users[i])));
        address += mapped;
    }
    return TALLY_OK;
}

/* ---- Events and streams ---- */

/* Only an "Ex" event can be recorded again without a reset, and a stream's wait needs SYNC. */
static tally_status event_create(void *card, void **event) {
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtCreateEventExWithFlag(event, TH_ACL_EVENT_SYNC));
}

static tally_status event_destroy(void *card, void *event) {
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtDestroyEvent(event));
}

static tally_status event_record(void *card, void *event, tally_stream stream) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.aclrtRecordEvent(event, stream));
}

static tally_status event_query(void *card, void *event, int32_t *done) {
    int state = 0;
    TH_TRY(TH_ON_CARD(card, TH_RELAXED, api.aclrtQueryEventStatus(event, &state)));
    *done = state == TH_ACL_EVENT_RECORDED_COMPLETE;
    return TALLY_OK;
}

static tally_status event_synchronize(void *card, void *event) {
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtSynchronizeEvent(event));
}

static tally_status synchronize_device(void *card) {
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtSynchronizeDevice());
}

/* The runtime has no text for this refusal. */
static tally_status stream_wait(void *card, tally_stream stream, void *event) {
    int code = 0;
    const tally_status status =
        TH_ON_CARD(card, TH_CALLERS_MODE, code = api.aclrtStreamWaitEvent(stream, event));
    return code == TH_ACL_ERROR_NOT_SUPPORTED
               ? tally_backend_error(
                     code, "the event lacks ACL_EVENT_SYNC, or the stream is bound to a model")
               : status;
}

/* Older releases and some chips cannot capture at all. Nor can the default stream, and the query
 * refuses it. */
static int ask_capture(tally_stream stream, int32_t *is_capturing) {
    int status = TH_ACL_CAPTURE_STATUS_NONE;
    void *graph = NULL;
    const int code = stream != NULL && api.aclmdlRICaptureGetInfo != NULL
                         ? api.aclmdlRICaptureGetInfo(stream, &status, &graph)
                         : 0;
    *is_capturing = status != TH_ACL_CAPTURE_STATUS_NONE;
    return code == TH_ACL_ERROR_NOT_SUPPORTED ? 0 : code;
}

static tally_status stream_is_capturing(void *card, tally_stream stream, int32_t *is_capturing) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, ask_capture(stream, is_capturing));
}

/* ---- Checks with real data ---- */

static tally_status stream_create(void *card, tally_stream *stream) {
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtCreateStream(stream));
}

static tally_status synchronize(void *card, tally_stream stream) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.aclrtSynchronizeStream(stream));
}

/* AscendCL asks that a stream be idle when it is destroyed. */
static tally_status stream_destroy(void *card, tally_stream stream) {
    TH_TRY(synchronize(card, stream));
    return TH_ON_CARD(card, TH_RELAXED, api.aclrtDestroyStream(stream));
}

/* Host memory is filled at once, so the stream catches up first. */
static tally_status fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    const th_card *card = context;
    TH_TRY(card->is_pinned ? synchronize(context, stream) : TALLY_OK);
    return TH_ON_CARD(card, TH_CALLERS_MODE,
                      api.aclrtMemsetAsync(th_pointer_to(address), size, byte, size, stream));
}

static tally_status read_back(void *context, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    const th_card *card = context;
    const int kind = card->is_pinned ? TH_ACL_MEMCPY_HOST_TO_HOST : TH_ACL_MEMCPY_DEVICE_TO_HOST;
    TH_TRY(synchronize(context, stream));
    return TH_ON_CARD(card, TH_CALLERS_MODE,
                      api.aclrtMemcpy(target, size, th_pointer_to(source), size, kind));
}

/* A copy within the host cannot be queued, so it is made once the stream has caught up. */
static tally_status copy(void *context, tally_stream stream, uint64_t target, uint64_t source,
                         uint64_t size) {
    const th_card *card = context;
    if (card->is_pinned)
        return read_back(context, stream, th_pointer_to(target), source, size);
    return TH_ON_CARD(card, TH_CALLERS_MODE,
                      api.aclrtMemcpyAsync(th_pointer_to(target), size, th_pointer_to(source), size,
                                           TH_ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
}

/* Operators may touch 32 bytes past a length that is rounded up to 32. The reference does not say
 * that an extent may be mapped twice, so we never do. */
static const tally_backend backend = {
    .name = "ascend",
    .alignment = 512,
    .padding = 32,
    TH_CARD_CALLBACKS,
};

const th_vendor th_ascend = {
    .pinned_name = "ascend-pinned",
    .pinned_alignment = 64,
    TH_VENDOR_CALLBACKS,
};
