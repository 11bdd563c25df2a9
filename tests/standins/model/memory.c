/* Physical memory is a stretch of one sparse file, so two mappings of it really share bytes. */
#include "model.h"

#include <fcntl.h>
#include <inttypes.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define NO_BYTES (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define LARGEST_RESERVATION (UINT64_C(1) << 40)
enum { HOST_PAGE = 4096 };

typedef struct extent {
    int place;
    uint64_t size;
    off_t offset;
    int mappings;
    bool is_released, may_be_exported;
    bool is_imported; /* it counts for its owner, and has a descriptor of its own */
    int descriptor;
} extent;

/* A reservation, a mapping or a plain allocation. */
typedef struct piece {
    range range;
    extent *extent;
    bool is_plain;
    unsigned users; /* of a mapping: a bit for each device with access */
} piece;

static void *reservations, *pieces; /* tsearch trees */
static handles extents = {.base = 0xe000000};
static uint64_t used[MAX_DEVICES + 1];
static unsigned peers[MAX_DEVICES];
static struct {
    int descriptor;
    pid_t owner;
    off_t size;
} file;

static void insist(bool succeeded, const char *call) {
    if (!succeeded) {
        perror(call);
        abort();
    }
}

static uintptr_t end_of(range self) {
    return (uintptr_t)self.start + self.size;
}

/* Pieces that overlap compare equal. */
static int compare_pieces(const void *first, const void *second) {
    const range a = ((const piece *)first)->range, b = ((const piece *)second)->range;
    return ((uintptr_t)a.start >= end_of(b)) - ((uintptr_t)b.start >= end_of(a));
}

static piece *overlapping(void *const *tree, const void *address, uint64_t size) {
    const piece key = {.range = {(void *)address, size}};
    piece **node = tfind(&key, tree, compare_pieces);
    return node != NULL ? *node : NULL;
}

static piece *exactly(void *const *tree, const void *address, uint64_t size) {
    piece *found = overlapping(tree, address, 1);
    return found != NULL && found->range.start == address &&
                   (size == WHOLE || size == found->range.size)
               ? found
               : NULL;
}

static void add_piece(void **tree, piece added) {
    piece *record = new_record(sizeof *record);
    *record = added;
    insist(tsearch(record, tree, compare_pieces) != NULL, "tsearch");
}

static void count_use(int place, int64_t change) {
    used[place] += (uint64_t)change;
    *(place == PINNED ? &model.pinned_bytes : &model.used_bytes) += change;
}

static off_t extend_file(uint64_t size) {
    /* After a fork, parent and child must not take the same stretch. */
    if (file.owner != getpid()) {
        file.descriptor = memfd_create("stand-in device", MFD_CLOEXEC);
        insist(file.descriptor >= 0, "memfd_create");
        file.owner = getpid();
    }
    const off_t offset = file.size;
    file.size += (off_t)((size + HOST_PAGE - 1) / HOST_PAGE * HOST_PAGE);
    insist(ftruncate(file.descriptor, file.size) == 0, "ftruncate");
    return offset;
}

static result extent_create(int place, uint64_t size, extent **created) {
    REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
    if (size > (uint64_t)model.capacity || used[place] + size > (uint64_t)model.capacity)
        return OUT_OF_MEMORY;
    *created = new_record(sizeof **created);
    **created = (extent){
        .place = place, .size = size, .offset = model.holds_bytes ? extend_file(size) : -1};
    (*created)->descriptor = file.descriptor;
    count_use(place, (int64_t)size);
    return OK;
}

static void extent_collect(extent *self) {
    if (!self->is_released || self->mappings > 0)
        return;
    if (self->is_imported)
        close(self->descriptor);
    else if (self->offset >= 0)
        insist(fallocate(file.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, self->offset,
                         (off_t)self->size) == 0,
               "fallocate");
    count_use(self->place, self->is_imported ? 0 : -(int64_t)self->size);
    free(self);
}

static void extent_release(void *item) {
    extent *self = item;
    self->is_released = true;
    extent_collect(self);
}

static void attach(void *address, extent *backing, bool is_plain, unsigned users) {
    if (backing->offset >= 0)
        insist(mmap(address, backing->size,
                    is_plain || users != 0 ? PROT_READ | PROT_WRITE : PROT_NONE,
                    MAP_SHARED | MAP_FIXED, backing->descriptor, backing->offset) == address,
               "mmap");
    backing->mappings++;
    add_piece(&pieces, (piece){{address, backing->size}, backing, is_plain, users});
}

static void destroy_piece(void *item) {
    piece *self = item;
    if (self->extent == NULL || self->is_plain)
        munmap(self->range.start, self->range.size);
    else if (self->extent->offset >= 0)
        insist(mmap(self->range.start, self->range.size, PROT_NONE, NO_BYTES | MAP_FIXED, -1, 0) !=
                   MAP_FAILED,
               "mmap");
    if (self->extent != NULL) {
        self->extent->mappings--;
        extent_collect(self->extent);
    }
    free(self);
}

static result detach(piece *self) {
    REQUIRE(!queued_work_touches(self->range), ILLEGAL_ADDRESS, "queued work still touches %p",
            self->range.start);
    tdelete(self, &pieces, compare_pieces);
    destroy_piece(self);
    return OK;
}

void memory_reset(void) {
    tdestroy(pieces, destroy_piece);
    tdestroy(reservations, destroy_piece);
    pieces = reservations = NULL;
    handles_clear(&extents, extent_release);
    for (int device = 0; device < MAX_DEVICES; device++)
        peers[device] = 0;
}

result memory_info(size_t *free_bytes, size_t *total_bytes) {
    const uint64_t taken = used[this_thread()->device];
    *total_bytes = (size_t)model.capacity;
    *free_bytes = taken < *total_bytes ? *total_bytes - taken : 0;
    return OK;
}

static void *attach_plain(extent *backing) {
    backing->is_released = true;
    void *address = mmap(NULL, backing->size, PROT_NONE, NO_BYTES, -1, 0);
    insist(address != MAP_FAILED, "mmap");
    attach(address, backing, true, 0);
    return address;
}

result memory_allocate(int place, uint64_t size, void **address) {
    extent *backing = NULL;
    TRY(extent_create(place, size, &backing));
    *address = attach_plain(backing);
    return OK;
}

result memory_free(bool is_pinned, const void *address) {
    piece *found = exactly(&pieces, address, WHOLE);
    REQUIRE(found != NULL && found->is_plain && is_pinned == (found->extent->place == PINNED),
            INVALID_VALUE, "%p is not an allocation of this kind", address);
    if (driver.free_waits)
        model.host_waits += streams_drain(is_pinned ? STANDIN_NO_DEVICE : found->extent->place);
    return detach(found);
}

result memory_granularity(size_t *granularity) {
    *granularity = driver.granularity;
    return model.virtual_memory ? OK : NOT_SUPPORTED;
}

static result check_granular(const char *what, uint64_t value) {
    REQUIRE(value % driver.granularity == 0, INVALID_VALUE,
            "the %s, 0x%" PRIx64 ", is not a multiple of the granularity", what, value);
    return OK;
}

result memory_reserve(uint64_t size, uint64_t alignment, void **address) {
    if (!model.virtual_memory)
        return NOT_SUPPORTED;
    REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
    REQUIRE((alignment & (alignment - 1)) == 0, INVALID_VALUE,
            "the alignment is not a power of two");
    TRY(check_granular("size", size));
    alignment = alignment > driver.granularity ? alignment : driver.granularity;
    char *wide = size <= LARGEST_RESERVATION
                     ? mmap(NULL, size + alignment, PROT_NONE, NO_BYTES, -1, 0)
                     : MAP_FAILED;
    if (wide == MAP_FAILED)
        return OUT_OF_MEMORY;
    const uint64_t lead = -(uintptr_t)wide % alignment;
    if (lead > 0)
        munmap(wide, lead);
    munmap(wide + lead + size, alignment - lead);
    *address = wide + lead;
    add_piece(&reservations, (piece){.range = {*address, size}});
    model.reserved_bytes += (int64_t)size;
    return OK;
}

result memory_unreserve(const void *address, uint64_t size) {
    piece *found = exactly(&reservations, address, size);
    REQUIRE(found != NULL, INVALID_VALUE, "the range at %p is not a whole reservation", address);
    REQUIRE(overlapping(&pieces, address, found->range.size) == NULL, INVALID_VALUE,
            "the reservation at %p still has mappings", address);
    model.reserved_bytes -= (int64_t)found->range.size;
    tdelete(found, &reservations, compare_pieces);
    destroy_piece(found);
    return OK;
}

result memory_create(int device, uint64_t size, void **handle) {
    extent *created = NULL;
    REQUIRE(model.virtual_memory, NOT_SUPPORTED, "the device has no virtual memory");
    TRY(device_check(device));
    TRY(check_granular("size", size));
    TRY(extent_create(device, size, &created));
    *handle = handle_open(&extents, created);
    return OK;
}

result memory_release(const void *handle) {
    extent *found = handle_find(&extents, handle);
    REQUIRE(found != NULL, INVALID_VALUE, "%p is not an extent", handle);
    handle_close(&extents, handle);
    extent_release(found);
    return OK;
}

result memory_map(void *address, uint64_t size, const void *handle) {
    extent *found = handle_find(&extents, handle);
    const piece *reservation = overlapping(&reservations, address, 1);
    REQUIRE(found != NULL, INVALID_VALUE, "%p is not an extent", handle);
    TRY(check_granular("address", (uintptr_t)address));
    REQUIRE(size == found->size, INVALID_VALUE, "the size is not the extent's");
    REQUIRE(reservation != NULL && (uintptr_t)address + size <= end_of(reservation->range),
            INVALID_VALUE, "the range at %p is not inside a reservation", address);
    REQUIRE(overlapping(&pieces, address, size) == NULL, INVALID_VALUE,
            "the range at %p is mapped already", address);
    REQUIRE(driver.allows_aliasing || found->mappings == 0, INVALID_VALUE,
            "the extent is mapped elsewhere");
    attach(address, found, false, driver.mapping_grants_access ? 1U << found->place : 0);
    return OK;
}

result memory_unmap(void *address, uint64_t size) {
    piece *found = exactly(&pieces, address, size);
    REQUIRE(found != NULL && !found->is_plain, INVALID_VALUE,
            "the range at %p is not one whole mapping", address);
    return detach(found);
}

result memory_grant(void *address, uint64_t size, int location_type, int device, int flags) {
    REQUIRE(location_type == 1 && flags == 3, INVALID_VALUE,
            "only a device's access to read and write is modelled");
    TRY(device_check(device));
    REQUIRE(size > 0, INVALID_VALUE, "the size is 0");
    REQUIRE(driver.access_spans_mappings || exactly(&pieces, address, size) != NULL, INVALID_VALUE,
            "the range at %p is not one whole mapping", address);
    /* The first round only checks, so that a failure changes nothing. */
    for (int round = 0; round < 2; round++) {
        for (uint64_t offset = 0; offset < size;) {
            piece *next = exactly(&pieces, (char *)address + offset, WHOLE);
            REQUIRE(next != NULL && !next->is_plain && next->range.size <= size - offset,
                    INVALID_VALUE, "the range at %p is not made of whole mappings", address);
            REQUIRE(model.peer_access || device == next->extent->place, INVALID_DEVICE,
                    "device %d cannot be a peer", device);
            next->users |= round == 1 ? 1U << device : 0;
            offset += next->range.size;
        }
    }
    if (model.holds_bytes)
        insist(mprotect(address, size, PROT_READ | PROT_WRITE) == 0, "mprotect");
    return OK;
}

result memory_enable_peer(int owner) {
    const int device = this_thread()->device;
    TRY(device_check(owner));
    REQUIRE(owner != device, INVALID_DEVICE, "a device is not its own peer");
    if (!model.peer_access)
        return PEER_UNSUPPORTED;
    if (peers[owner] & 1U << device)
        return PEER_ALREADY_ENABLED;
    peers[owner] |= 1U << device;
    return OK;
}

void memory_disable_peer(int device) {
    for (int owner = 0; owner < MAX_DEVICES; owner++)
        peers[owner] &= ~(1U << device);
}

static unsigned users_of(const piece *self) {
    const int place = self->extent->place;
    if (!self->is_plain)
        return self->users;
    return place == PINNED ? ~0U : 1U << place | peers[place];
}

result memory_check(int device, const void *address, uint64_t size) {
    for (uintptr_t at = (uintptr_t)address; at < (uintptr_t)address + size;) {
        const piece *next = overlapping(&pieces, (void *)at, 1);
        REQUIRE(next != NULL, ILLEGAL_ADDRESS, "work touches %p, which has no memory", (void *)at);
        REQUIRE(users_of(next) & 1U << device, ILLEGAL_ADDRESS,
                "work touches %p, to which device %d has no access", (void *)at, device);
        at = end_of(next->range);
    }
    return OK;
}

bool memory_is_pageable(const void *address) {
    return overlapping(&pieces, address, 1) == NULL &&
           overlapping(&reservations, address, 1) == NULL;
}

bool memory_is_pinned(const void *address) {
    const piece *found = overlapping(&pieces, address, 1);
    return found != NULL && found->extent->place == PINNED;
}

bool memory_is_plain(const void *address) {
    const piece *found = overlapping(&pieces, address, 1);
    return found != NULL && found->is_plain;
}

int memory_place(const void *address) {
    const piece *found = overlapping(&pieces, address, 1);
    return found != NULL ? found->extent->place : STANDIN_NO_DEVICE;
}

/* ---- Sharing with other processes ---- */

static ticket ticket_for(const extent *self) {
    return (ticket){getpid(), self->descriptor, self->offset, (int64_t)self->size, self->place};
}

static result redeem(const ticket *shown, extent **imported) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)shown->process, (int)shown->descriptor);
    const int descriptor = open(path, O_RDWR | O_CLOEXEC);
    REQUIRE(descriptor >= 0, INVALID_HANDLE, "the exporter's memory is gone");
    *imported = new_record(sizeof **imported);
    **imported = (extent){.place = (int)shown->place,
                          .size = (uint64_t)shown->size,
                          .offset = shown->offset,
                          .is_imported = true,
                          .descriptor = descriptor};
    return OK;
}

result memory_allow_export(const void *handle) {
    ((extent *)handle_find(&extents, handle))->may_be_exported = true;
    return OK;
}

result memory_export(const void *handle, ticket *issued) {
    const extent *found = handle_find(&extents, handle);
    REQUIRE(found != NULL && found->may_be_exported, INVALID_VALUE,
            "%p is not an extent that was created for export", handle);
    *issued = ticket_for(found);
    return OK;
}

result memory_import(const ticket *shown, void **handle) {
    extent *imported = NULL;
    TRY(redeem(shown, &imported));
    *handle = handle_open(&extents, imported);
    return OK;
}

result memory_export_plain(const void *address, ticket *issued) {
    const piece *found = exactly(&pieces, address, WHOLE);
    REQUIRE(found != NULL && found->is_plain, INVALID_VALUE, "%p is not a plain allocation",
            address);
    *issued = ticket_for(found->extent);
    return OK;
}

result memory_import_plain(const ticket *shown, void **address) {
    extent *imported = NULL;
    REQUIRE(shown->process != getpid(), NO_CONTEXT, "a process cannot import its own allocation");
    TRY(redeem(shown, &imported));
    *address = attach_plain(imported);
    return OK;
}

result memory_close_plain(const void *address) {
    piece *found = exactly(&pieces, address, WHOLE);
    REQUIRE(found != NULL && found->is_plain && found->extent->is_imported, INVALID_VALUE,
            "%p is not an imported allocation", address);
    return detach(found);
}
