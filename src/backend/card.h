/* What the CUDA, Ascend and HIP backends share. A card is one device of such a driver.
 *
 * These drivers act on the calling thread's current device, and return an int that is 0 for
 * success. So each callback borrows the thread, makes its call, and puts the thread back. */
#ifndef TH_BACKEND_CARD_H
#define TH_BACKEND_CARD_H

#include "backend/driver.h"
#include "backend/library.h"

enum { TH_MAX_CARDS = 64, TH_UUID_SIZE = 16 };

typedef struct th_vendor th_vendor;

/* The context of every callback. */
typedef struct th_card {
    const th_vendor *vendor;
    int index;
    void *context; /* the driver's own */
    bool is_pinned;
    _Atomic uint64_t peers; /* a bit for each other card that may touch this one's memory */
    th_lock lock;
    void *notes;                                /* a tsearch tree under `lock`: see th_card_note */
    _Atomic(tally_stream) relays[TH_MAX_CARDS]; /* by the other card, if the vendor keeps them */
    bool lacks_stream_waits;                    /* the vendor's `retain` may set it */
    /* The vendor's `describe` sets these. */
    bool has_virtual_memory;
    bool has_remote_access; /* network cards can be given its extents */
    bool has_descriptors;   /* its extents can be exported as file descriptors */
    uint64_t granularity, max_reservation;
    char identity[TH_IDENTITY_SIZE];
} th_card;

struct th_vendor {
    th_library *library;
    const tally_backend *backend; /* for device memory, with every callback that a card may have */

    const char *pinned_name;
    uint64_t pinned_alignment;
    tally_status (*allocate_pinned)(void *card, uint64_t size, uint64_t *address);
    tally_status (*free_pinned)(void *card, uint64_t address, uint64_t size);

    bool (*means_no_room)(int code);
    void (*explain)(int code, char *text, size_t size);

    /* Each returns the driver's code. */
    int (*start)(int *card_count);
    int (*retain)(th_card *card);
    void (*release)(const th_card *card);
    int (*describe)(th_card *card); /* called with the card current */
    int (*make_current)(const th_card *card, void **former);
    void (*restore)(const th_card *card, void *former);
    int (*exchange_capture_mode)(int *mode);
};

/* Each vendor's file uses these names for its static functions, so that none can leave one out. */
#define TH_CARD_CALLBACKS                                                                          \
    .allocate = allocate, .free = free_segment, .memory_info = memory_info, .reserve = reserve,    \
    .unreserve = unreserve, .create = create, .release = release, .map = map, .unmap = unmap,      \
    .set_access = set_access, .event_create = event_create, .event_destroy = event_destroy,        \
    .event_record = event_record, .event_query = event_query,                                      \
    .event_synchronize = event_synchronize, .stream_wait = stream_wait,                            \
    .synchronize_device = synchronize_device, .stream_is_capturing = stream_is_capturing,          \
    .enable_peer = enable_peer, .stream_create = stream_create, .stream_destroy = stream_destroy,  \
    .fill = fill, .copy = copy, .read = read_back
#define TH_VENDOR_CALLBACKS                                                                        \
    .library = &library, .backend = &backend, .allocate_pinned = allocate_pinned,                  \
    .free_pinned = free_pinned, .means_no_room = means_no_room, .explain = explain,                \
    .start = start, .retain = retain, .release = release_card, .describe = describe,               \
    .make_current = make_current, .restore = restore,                                              \
    .exchange_capture_mode = exchange_capture_mode

extern const th_vendor th_cuda, th_ascend, th_hip;

/* Open a card, for its own memory or for pinned host memory. The first argument is a th_vendor. */
tally_status th_card_backend(const void *vendor, uint32_t index, tally_backend *backend);
tally_status th_card_pinned_backend(const void *vendor, uint32_t index, tally_backend *backend);

/* TH_RELAXED is for calls that a capture in any thread would otherwise forbid, and that would then
 * ruin it. The pool knows which of them are safe, and the driver does not. */
typedef enum th_capture_mode { TH_CALLERS_MODE, TH_RELAXED } th_capture_mode;

/* Evaluates `call` with the card current, and turns the driver's code into a status. */
#define TH_ON_CARD(card, mode, call)                                                               \
    th_card_leave(card, th_card_enter(card, mode) ? (int)(call) : 0)

bool th_card_enter(const th_card *card, th_capture_mode mode);
tally_status th_card_leave(const th_card *card, int code);

/* For calls that give a pointer where the table wants an integer. */
static inline tally_status th_keep_pointer(tally_status status, void *const *made, uint64_t *kept) {
    *kept = th_address_of(*made);
    return status;
}

static inline uint64_t th_card_page(const th_card *card) {
    return th_max(card->granularity, 2 * TH_MIB);
}

/* Lists the card's own index and then its peers'. Returns the count. */
size_t th_card_users(const th_card *card, int indices[TH_MAX_CARDS]);

/* Runs `enable` with the peer current. It does so each time, since the access ends with the peer's
 * context, which may have been closed and opened since. */
tally_status th_card_add_peer(th_card *card, const th_card *peer,
                              int (*enable)(const th_card *card));

/* Records one of the card's events on a stream of another context, which drivers refuse. `owner`
 * needs only its vendor, index and context. The event is recorded on `relay`, a stream of the card,
 * or on a short-lived one if that is NULL. */
tally_status th_card_relay(th_card *card, void *event, th_card *owner, tally_stream stream,
                           tally_stream relay);

/* What a vendor must remember about a mapping or an event. Only the first note for a key can fail,
 * and a key without a note recalls 0. */
tally_status th_card_note(th_card *card, uint64_t key, uint64_t value);
uint64_t th_card_recall(th_card *card, uint64_t key);
void th_card_forget(th_card *card, uint64_t key);

void th_card_set_uuid(th_card *card, const char *prefix, const unsigned char uuid[TH_UUID_SIZE]);

#endif
