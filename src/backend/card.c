#include "backend/card.h"

#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

/* All three drivers number it so. */
enum { RELAXED_CAPTURE_MODE = 2 };

/* What th_card_leave has to undo. Visits do not nest. */
static _Thread_local struct {
    int entry_code;
    void *former_context;
    bool is_relaxed;
    int former_mode;
} visit;

bool th_card_enter(const th_card *card, th_capture_mode mode) {
    visit.entry_code = card->vendor->make_current(card, &visit.former_context);
    visit.former_mode = RELAXED_CAPTURE_MODE;
    /* A driver that cannot change the mode cannot capture either. */
    visit.is_relaxed = visit.entry_code == 0 && mode == TH_RELAXED &&
                       card->vendor->exchange_capture_mode(&visit.former_mode) == 0;
    return visit.entry_code == 0;
}

static void end_visit(const th_card *card) {
    if (visit.is_relaxed)
        (void)card->vendor->exchange_capture_mode(&visit.former_mode);
    if (visit.entry_code == 0)
        card->vendor->restore(card, visit.former_context);
}

static tally_status status_of(const th_vendor *vendor, int code) {
    if (code == 0)
        return TALLY_OK;
    char text[TH_MESSAGE_SIZE / 2];
    vendor->explain(code, text, sizeof text);
    return vendor->means_no_room(code) ? TALLY_ERROR_OUT_OF_MEMORY
                                       : tally_backend_error(code, text);
}

tally_status th_card_leave(const th_card *card, int code) {
    /* The status is worded first, since a later call may replace the driver's text. */
    const tally_status status =
        status_of(card->vendor, visit.entry_code != 0 ? visit.entry_code : code);
    end_visit(card);
    return status;
}

size_t th_card_users(const th_card *card, int indices[TH_MAX_CARDS]) {
    size_t count = 0;
    indices[count++] = card->index;
    for (uint64_t peers = atomic_load(&card->peers); peers != 0; peers &= peers - 1)
        indices[count++] = __builtin_ctzll(peers);
    return count;
}

tally_status th_card_add_peer(th_card *card, const th_card *peer,
                              int (*enable)(const th_card *card)) {
    if (peer->index != card->index) {
        TH_TRY(TH_ON_CARD(peer, TH_RELAXED, enable(card)));
        atomic_fetch_or(&card->peers, UINT64_C(1) << peer->index);
    }
    return TALLY_OK;
}

/* A new stream makes the event depend on nothing else. */
static tally_status record_behind(th_card *card, void *event, void *earlier, tally_stream kept) {
    const tally_backend *table = card->vendor->backend;
    tally_stream relay = kept;
    TH_TRY(kept == NULL ? table->stream_create(card, &relay) : TALLY_OK);
    tally_status status = table->stream_wait(card, relay, earlier);
    status = status == TALLY_OK ? table->event_record(card, event, relay) : status;
    if (kept == NULL)
        (void)table->stream_destroy(card, relay);
    return status;
}

tally_status th_card_relay(th_card *card, void *event, th_card *owner, tally_stream stream,
                           tally_stream relay) {
    const tally_backend *table = card->vendor->backend;
    void *earlier = NULL;
    TH_TRY(table->event_create(owner, &earlier));
    tally_status status = table->event_record(owner, earlier, stream);
    status = status == TALLY_OK ? record_behind(card, event, earlier, relay) : status;
    (void)table->event_destroy(owner, earlier);
    return status;
}

typedef struct note {
    uint64_t key, value;
} note;

static int compare_notes(const void *first, const void *second) {
    const note *a = first;
    const note *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

static note *find_note(th_card *card, uint64_t key) {
    note **node = tfind(&(note){.key = key}, &card->notes, compare_notes);
    return node != NULL ? *node : NULL;
}

static note *add_note(th_card *card, uint64_t key) {
    note *added = malloc(sizeof *added);
    if (added == NULL)
        return NULL;
    added->key = key;
    if (tsearch(added, &card->notes, compare_notes) == NULL) {
        free(added);
        return NULL;
    }
    return added;
}

tally_status th_card_note(th_card *card, uint64_t key, uint64_t value) {
    th_lock_acquire(&card->lock);
    note *found = find_note(card, key);
    found = found != NULL ? found : add_note(card, key);
    if (found != NULL)
        found->value = value;
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the tree holds it
    const tally_status status = found != NULL ? TALLY_OK : TALLY_ERROR_HOST_MEMORY;
    th_lock_release(&card->lock);
    return status;
}

uint64_t th_card_recall(th_card *card, uint64_t key) {
    th_lock_acquire(&card->lock);
    const note *found = find_note(card, key);
    const uint64_t value = found != NULL ? found->value : 0;
    th_lock_release(&card->lock);
    return value;
}

void th_card_forget(th_card *card, uint64_t key) {
    th_lock_acquire(&card->lock);
    note *found = find_note(card, key);
    if (found != NULL)
        (void)tdelete(found, &card->notes, compare_notes);
    th_lock_release(&card->lock);
    free(found);
}

void th_card_set_uuid(th_card *card, const char *prefix, const unsigned char uuid[TH_UUID_SIZE]) {
    char *end = card->identity + snprintf(card->identity, sizeof card->identity, "%.8s", prefix);
    for (int i = 0; i < TH_UUID_SIZE; i++) {
        const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
        end += snprintf(end, sizeof "-00", "%s%02x", starts_group ? "-" : "", uuid[i]);
    }
}

static void close_card(void *context) {
    th_card *card = context;
    for (int i = 0; i < TH_MAX_CARDS; i++)
        if (card->relays[i] != NULL)
            (void)card->vendor->backend->stream_destroy(card, card->relays[i]);
    card->vendor->release(card);
    tdestroy(card->notes, free);
    free(card);
}

static tally_status check_opening(const th_vendor *vendor, int code) {
    if (code == 0)
        return TALLY_OK;
    char text[TH_MESSAGE_SIZE / 2];
    vendor->explain(code, text, sizeof text);
    return th_fail(TALLY_ERROR_DRIVER, "code %d, %s", code, text);
}

static tally_status describe(th_card *card) {
    const int code =
        th_card_enter(card, TH_RELAXED) ? card->vendor->describe(card) : visit.entry_code;
    const tally_status status = check_opening(card->vendor, code);
    end_visit(card);
    return status;
}

static tally_status attach(th_card *card, uint32_t index) {
    const th_vendor *vendor = card->vendor;
    int count = 0;
    TH_TRY(th_library_load(vendor->library));
    TH_TRY(check_opening(vendor, vendor->start(&count)));
    if (index >= (uint32_t)count || index >= TH_MAX_CARDS) {
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE, "the driver reports %d device%s", count,
                       count == 1 ? "" : "s");
    }
    card->index = (int)index;
    TH_TRY(check_opening(vendor, vendor->retain(card)));
    const tally_status status = card->is_pinned ? TALLY_OK : describe(card);
    if (status != TALLY_OK)
        vendor->release(card);
    return status;
}

static void drop_virtual_memory(tally_backend *backend) {
    backend->flags &= ~(uint64_t)(TALLY_BACKEND_ALIASING | TALLY_BACKEND_VIRTUAL_MEMORY_ON_REQUEST);
    backend->reserve = backend->create = NULL;
    backend->unreserve = backend->release = backend->unmap = backend->set_access = NULL;
    backend->map = NULL;
}

/* Pinned memory is the host's, so it is counted there. No driver says how much can be pinned. */
static void switch_to_pinned(const th_vendor *vendor, tally_backend *backend) {
    backend->name = vendor->pinned_name;
    backend->identity = "cpu";
    backend->flags |= TALLY_BACKEND_HOST_ACCESS;
    backend->alignment = vendor->pinned_alignment;
    backend->padding = 0;
    backend->allocate = vendor->allocate_pinned;
    backend->free = vendor->free_pinned;
    backend->memory_info = NULL;
    backend->enable_peer = NULL;
    backend->export_segment = NULL;
    backend->import_segment = NULL;
    backend->close_segment = NULL;
}

static tally_status open_card(const th_vendor *vendor, uint32_t index, bool is_pinned,
                              tally_backend *backend) {
    th_card *card = calloc(1, sizeof *card);
    if (card == NULL)
        return th_fail_host_memory();
    card->vendor = vendor;
    card->is_pinned = is_pinned;
    const tally_status status = attach(card, index);
    if (status != TALLY_OK) {
        free(card);
        return th_fail(status, "cannot open %s:%" PRIu32 ": %s",
                       is_pinned ? vendor->pinned_name : vendor->backend->name, index,
                       tally_last_error());
    }
    *backend = *vendor->backend;
    backend->struct_size = sizeof *backend;
    backend->version = TALLY_BACKEND_VERSION;
    backend->context = card;
    backend->close = close_card;
    backend->granularity = card->granularity;
    backend->identity = card->identity[0] != '\0' ? card->identity : NULL;
    backend->max_reservation = card->max_reservation;
    if (card->lacks_stream_waits)
        backend->stream_wait = NULL;
    if (!card->has_virtual_memory)
        drop_virtual_memory(backend);
    if (!card->has_descriptors) {
        backend->export_extent = NULL;
        backend->import_extent = NULL;
    }
    if (is_pinned)
        switch_to_pinned(vendor, backend);
    return TALLY_OK;
}

tally_status th_card_backend(const void *vendor, uint32_t index, tally_backend *backend) {
    return open_card(vendor, index, false, backend);
}

tally_status th_card_pinned_backend(const void *vendor, uint32_t index, tally_backend *backend) {
    return open_card(vendor, index, true, backend);
}
