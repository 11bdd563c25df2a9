/* AMD GPUs, through HIP. Its virtual memory has had many faults, so it is used only on request. */
#include "backend/card.h"
#include "backend/hip/api.h"

#include <stdio.h>

#define POINTER(result, name, ...) result (*name)(__VA_ARGS__);
static struct { TH_HIP_FUNCTIONS(POINTER) } api;

#define SYMBOL(result, name, ...) {#name, &api.name, TH_REQUIRED},
static const th_symbol symbols[] = {TH_HIP_FUNCTIONS(SYMBOL){0}};
static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5",
                                    "libamdhip64.so", NULL};
static th_library library = {.names = names, .symbols = symbols};

/* ---- Devices ---- */

/* HIP keeps each thread's last error, where a framework would take ours for its next kernel's. */
static int forgive(int code, int harmless) {
    if (code != harmless)
        return code;
    (void)api.hipGetLastError();
    return 0;
}

static void explain(int code, char *text, size_t size) {
    (void)snprintf(text, size, "%s: %s", api.hipGetErrorName(code), api.hipGetErrorString(code));
    (void)api.hipGetLastError();
}

static bool means_no_room(int code) {
    return code == TH_HIP_ERROR_OUT_OF_MEMORY;
}

static int start(int *card_count) {
    return forgive(api.hipGetDeviceCount(card_count), TH_HIP_ERROR_NO_DEVICE);
}

/* HIP has no context to hold. */
static int retain(th_card *card) {
    card->context = th_pointer_to((uint64_t)card->index);
    return 0;
}

static void release_card(const th_card *card) {
    (void)card;
}

static th_hip_properties properties_of(const th_card *card) {
    return (th_hip_properties){.type = TH_HIP_ALLOCATION_TYPE_PINNED,
                               .location = {TH_HIP_LOCATION_TYPE_DEVICE, card->index}};
}

/* The properties had another layout before ROCm 6. */
static bool probe_virtual_memory(th_card *card) {
    const th_hip_properties properties = properties_of(card);
    int version = 0;
    size_t granularity = 0;
    int code = api.hipRuntimeGetVersion(&version);
    if (code == 0 && version >= TH_HIP_VERSION_6) {
        code = api.hipMemGetAllocationGranularity(&granularity, &properties,
                                                  TH_HIP_GRANULARITY_MINIMUM);
    }
    if (code != 0) {
        (void)api.hipGetLastError();
        return false;
    }
    card->granularity = granularity;
    return granularity != 0;
}

/* A card is named by its place on the bus, since not every AMD GPU has a UUID. */
static int describe(th_card *card) {
    char bus[32] = "";
    const int code = api.hipDeviceGetPCIBusId(bus, sizeof bus - 1, card->index);
    if (code == 0) {
        (void)snprintf(card->identity, sizeof card->identity, "PCI-%s", bus);
        card->has_virtual_memory = probe_virtual_memory(card);
    }
    return code;
}

static int make_current(const th_card *card, void **former) {
    int index = 0;
    const int code = api.hipGetDevice(&index);
    *former = th_pointer_to((uint64_t)index);
    return code != 0 || index == card->index ? code : api.hipSetDevice(card->index);
}

static void restore(const th_card *card, void *former) {
    if (former != card->context)
        (void)api.hipSetDevice((int)th_address_of(former));
}

static int exchange_capture_mode(int *mode) {
    return api.hipThreadExchangeStreamCaptureMode(mode);
}

static int open_to_current(const th_card *card) {
    return forgive(api.hipDeviceEnablePeerAccess(card->index, 0),
                   TH_HIP_ERROR_PEER_ACCESS_ALREADY_ENABLED);
}

static tally_status enable_peer(void *card, void *peer) {
    return th_card_add_peer(card, peer, open_to_current);
}

/* ---- Memory ---- */

static tally_status memory_info(void *card, int64_t *free_bytes, int64_t *total_bytes) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.hipMemGetInfo((size_t *)free_bytes, (size_t *)total_bytes));
}

static tally_status allocate(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(TH_ON_CARD(card, TH_RELAXED, api.hipMalloc(&made, size)), &made,
                           address);
}

static tally_status free_segment(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.hipFree(th_pointer_to(address)));
}

static tally_status allocate_pinned(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(
        TH_ON_CARD(card, TH_RELAXED, api.hipHostMalloc(&made, size, TH_HIP_HOST_MALLOC_PORTABLE)),
        &made, address);
}

static tally_status free_pinned(void *card, uint64_t address, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.hipHostFree(th_pointer_to(address)));
}

static tally_status reserve(void *card, uint64_t size, uint64_t *address) {
    void *made = NULL;
    return th_keep_pointer(
        TH_ON_CARD(card, TH_RELAXED,
                   api.hipMemAddressReserve(&made, size, th_card_page(card), NULL, 0)),
        &made, address);
}

static tally_status unreserve(void *card, uint64_t address, uint64_t size) {
    return TH_ON_CARD(card, TH_RELAXED, api.hipMemAddressFree(th_pointer_to(address), size));
}

static tally_status create(void *card, uint64_t size, uint64_t *extent) {
    const th_hip_properties properties = properties_of(card);
    void *made = NULL;
    return th_keep_pointer(
        TH_ON_CARD(card, TH_RELAXED, api.hipMemCreate(&made, size, &properties, 0)), &made, extent);
}

static tally_status release(void *card, uint64_t extent, uint64_t size) {
    (void)size;
    return TH_ON_CARD(card, TH_RELAXED, api.hipMemRelease(th_pointer_to(extent)));
}

static tally_status map(void *card, uint64_t address, uint64_t size, uint64_t extent) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.hipMemMap(th_pointer_to(address), size, 0, th_pointer_to(extent), 0));
}

static tally_status unmap(void *card, uint64_t address, uint64_t size) {
    return TH_ON_CARD(card, TH_RELAXED, api.hipMemUnmap(th_pointer_to(address), size));
}

static tally_status set_access(void *card, uint64_t address, uint64_t size) {
    int users[TH_MAX_CARDS];
    th_hip_access access[TH_MAX_CARDS];
    const size_t count = th_card_users(card, users);
    for (size_t i = 0; i < count; i++) {
        access[i] =
            (th_hip_access){{TH_HIP_LOCATION_TYPE_DEVICE, users[i]}, TH_HIP_ACCESS_READ_WRITE};
    }
    return TH_ON_CARD(card, TH_RELAXED,
                      api.hipMemSetAccess(th_pointer_to(address), size, access, count));
}

/* ---- Events and streams ---- */

static tally_status stream_create(void *card, tally_stream *stream) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.hipStreamCreateWithFlags(stream, TH_HIP_STREAM_NON_BLOCKING));
}

static tally_status stream_destroy(void *card, tally_stream stream) {
    return TH_ON_CARD(card, TH_RELAXED, api.hipStreamDestroy(stream));
}

static tally_status event_create(void *card, void **event) {
    return TH_ON_CARD(card, TH_RELAXED,
                      api.hipEventCreateWithFlags(event, TH_HIP_EVENT_DISABLE_TIMING));
}

static tally_status event_destroy(void *card, void *event) {
    th_card_forget(card, th_address_of(event));
    return TH_ON_CARD(card, TH_RELAXED, api.hipEventDestroy(event));
}

/* A relay lasts as long as the card: HIP waits for a stream that it destroys, and each query of an
 * event reads the stream that recorded it. */
static tally_status relay_for(th_card *card, int index, tally_stream *relay) {
    *relay = atomic_load(&card->relays[index]);
    if (*relay != NULL)
        return TALLY_OK;
    tally_stream made = NULL;
    TH_TRY(stream_create(card, &made));
    if (atomic_compare_exchange_strong(&card->relays[index], relay, made)) {
        *relay = made;
        return TALLY_OK;
    }
    return stream_destroy(card, made);
}

/* An invalid stream has the index -1, and is left for the driver to refuse. */
static tally_status event_record(void *context, void *event, tally_stream stream) {
    th_card *card = context;
    const bool is_default = th_address_of(stream) <= th_address_of(TH_HIP_STREAM_PER_THREAD);
    const int index = is_default ? card->index : api.hipGetStreamDeviceId(stream);
    if (index >= 0 && index != card->index) {
        th_card owner = {.vendor = card->vendor, .index = index};
        tally_stream relay = NULL;
        (void)retain(&owner);
        TH_TRY(relay_for(card, index % TH_MAX_CARDS, &relay));
        return th_card_relay(card, event, &owner, stream, relay);
    }
    TH_TRY(th_card_note(card, th_address_of(event), is_default ? 0 : th_address_of(stream)));
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.hipEventRecord(event, stream));
}

/* ROCm 6.2 ruins a stream's capture if the host asks about any event of that stream, even one from
 * before the capture. The stream may be gone, which only hipGetStreamDeviceId takes in silence. */
static bool is_held_by_capture(th_card *card, void *event) {
    tally_stream recorder = th_pointer_to(th_card_recall(card, th_address_of(event)));
    int status = TH_HIP_CAPTURE_STATUS_NONE;
    if (recorder != NULL && api.hipGetStreamDeviceId(recorder) >= 0 &&
        api.hipStreamIsCapturing(recorder, &status) != 0)
        (void)api.hipGetLastError();
    return status != TH_HIP_CAPTURE_STATUS_NONE;
}

static int query(th_card *card, void *event, int32_t *done) {
    const int code =
        is_held_by_capture(card, event) ? TH_HIP_ERROR_NOT_READY : api.hipEventQuery(event);
    *done = code == 0;
    return forgive(code, TH_HIP_ERROR_NOT_READY);
}

static tally_status event_query(void *card, void *event, int32_t *done) {
    return TH_ON_CARD(card, TH_RELAXED, query(card, event, done));
}

static tally_status event_synchronize(void *card, void *event) {
    if (is_held_by_capture(card, event)) {
        return tally_backend_error(TH_HIP_ERROR_CAPTURED_EVENT,
                                   "HIP cannot wait for an event while its stream is capturing");
    }
    return TH_ON_CARD(card, TH_RELAXED, api.hipEventSynchronize(event));
}

static tally_status synchronize_device(void *card) {
    return TH_ON_CARD(card, TH_RELAXED, api.hipDeviceSynchronize());
}

static tally_status stream_wait(void *card, tally_stream stream, void *event) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.hipStreamWaitEvent(stream, event, 0));
}

static int ask_capture(tally_stream stream, int32_t *is_capturing) {
    int status = TH_HIP_CAPTURE_STATUS_NONE;
    const int code = api.hipStreamIsCapturing(stream, &status);
    *is_capturing = code != 0 || status != TH_HIP_CAPTURE_STATUS_NONE;
    return forgive(code, TH_HIP_ERROR_STREAM_CAPTURE_IMPLICIT);
}

static tally_status stream_is_capturing(void *card, tally_stream stream, int32_t *is_capturing) {
    return TH_ON_CARD(card, TH_CALLERS_MODE, ask_capture(stream, is_capturing));
}

/* ---- Checks with real data ---- */

static tally_status fill(void *card, tally_stream stream, uint64_t address, uint8_t byte,
                         uint64_t size) {
    return TH_ON_CARD(card, TH_CALLERS_MODE,
                      api.hipMemsetAsync(th_pointer_to(address), byte, size, stream));
}

static tally_status copy(void *card, tally_stream stream, uint64_t target, uint64_t source,
                         uint64_t size) {
    return TH_ON_CARD(card, TH_CALLERS_MODE,
                      api.hipMemcpyAsync(th_pointer_to(target), th_pointer_to(source), size,
                                         TH_HIP_MEMCPY_DEFAULT, stream));
}

static tally_status read_back(void *card, tally_stream stream, void *target, uint64_t source,
                              uint64_t size) {
    TH_TRY(copy(card, stream, th_address_of(target), source, size));
    return TH_ON_CARD(card, TH_CALLERS_MODE, api.hipStreamSynchronize(stream));
}

static const tally_backend backend = {
    .name = "hip",
    .flags = TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST,
    .alignment = 512,
    .per_thread_stream = TH_HIP_STREAM_PER_THREAD,
    TH_CARD_CALLBACKS,
};

const th_vendor th_hip = {
    .pinned_name = "hip-pinned",
    .pinned_alignment = 256,
    TH_VENDOR_CALLBACKS,
};
