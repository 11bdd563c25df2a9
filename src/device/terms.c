/* One device's totals in this process, and the terms that a runtime adds: arenas, external
 * memory and observed allocators. The device's lock orders all changes of named terms, and is
 * dropped for the driver. */
#include "base/oom.h"
#include "base/sized.h"
#include "device/device.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A forked child keeps its parent's arenas, to release if it likes, but they are not its terms. */
struct th_named_arena {
    struct th_named_arena *older;
    uint64_t address, size;
    bool is_with_driver; /* it is being allocated or freed */
    char name[sizeof((tally_term *)0)->name];
};

tally_status tally_get_committed(tally_allocator *allocator, int64_t *bytes) {
    if (bytes == NULL)
        return th_fail_null("bytes");
    tally_stats stats = TALLY_INIT(tally_stats);
    TH_TRY(tally_get_stats(allocator, &stats));
    *bytes = stats.committed.all.current;
    return TALLY_OK;
}

tally_status tally_get_totals(tally_device id, tally_totals *totals) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    tally_totals whole;
    th_account_read(&device->account, &whole);
    return th_sized_write(totals, &whole, sizeof whole, "totals");
}

tally_status tally_reset_total_peaks(tally_device id) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    th_account_reset_peaks(&device->account);
    return TALLY_OK;
}

static tally_status lock_for_term(tally_device id, const char *name, uint64_t bytes,
                                  th_device **device) {
    const size_t longest = sizeof((tally_term *)0)->name - 1;
    if (name == NULL)
        return th_fail_null("name");
    if (name[0] == '\0' || strlen(name) > longest) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "a term's name has 1 to %zu bytes, not %zu",
                       longest, strlen(name));
    }
    /* The bound is half of TH_MAX_SIZE, so that no rounding takes a term past what readers of the
     * board accept. */
    if (bytes > TH_MAX_SIZE / 2) {
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW, "%" PRIu64 " bytes for '%s' is too large", bytes,
                       name);
    }
    TH_TRY(th_device_get(id, device));
    th_lock_acquire(&(*device)->lock);
    return TALLY_OK;
}

tally_status tally_declare_external(tally_device id, const char *name, uint64_t bytes) {
    th_device *device = NULL;
    TH_TRY(lock_for_term(id, name, bytes, &device));
    return th_device_unlock(device,
                            th_account_set(&device->account, TALLY_TERM_EXTERNAL, name, bytes));
}

tally_status tally_observer_create(tally_device id, const char *name, tally_observer **observer) {
    if (observer == NULL)
        return th_fail_null("observer");
    *observer = NULL;
    th_device *device = NULL;
    TH_TRY(lock_for_term(id, name, 0, &device));
    return th_device_unlock(device, th_pool_add_observer(device->built_in, name, observer));
}

static tally_status fail_no_room(th_device *device, uint64_t size) {
    tally_totals totals;
    th_account_read(&device->account, &totals);
    tally_oom oom = {.request_bytes = (int64_t)size,
                     .allocated_bytes = TALLY_UNSET,
                     .pending_bytes = TALLY_UNSET,
                     .cached_bytes = TALLY_UNSET,
                     .committed_bytes = totals.committed_bytes,
                     .largest_free_bytes = TALLY_UNSET,
                     .limit_bytes = TALLY_UNSET};
    th_driver_memory_info(&device->driver, &oom.device_free_bytes, &oom.device_total_bytes);
    const bool would_fit = oom.committed_bytes + oom.request_bytes <= oom.device_total_bytes;
    oom.verdict = would_fit ? TALLY_OOM_HELD_OUTSIDE : TALLY_OOM_FULL;
    return th_fail_oom(device->name, &oom);
}

static tally_status take_from_driver(th_device *device, uint64_t size, uint64_t *address) {
    const uint64_t largest = device->driver.table.max_segment_size;
    if (largest != 0 && size > largest) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "an arena of %" PRIu64 " bytes exceeds the largest segment of %s, %" PRIu64,
                       size, device->name, largest);
    }
    const uint64_t awaited[] = {0, size, UINT64_MAX};
    tally_status status = th_driver_allocate(&device->driver, size, address);
    for (size_t i = 0; i < TH_COUNT(awaited) && status == TALLY_ERROR_OUT_OF_MEMORY; i++)
        if (th_device_relieve(device, NULL, awaited[i]))
            status = th_driver_allocate(&device->driver, size, address);
    return status == TALLY_ERROR_OUT_OF_MEMORY ? fail_no_room(device, size) : status;
}

static th_named_arena *find_arena(const th_device *device, const char *name) {
    th_named_arena *arena = device->newest_arena;
    while (arena != NULL && (arena->is_with_driver || strcmp(arena->name, name) != 0))
        arena = arena->older;
    return arena;
}

static void forget_arena(th_device *device, th_named_arena *arena) {
    th_named_arena **place = &device->newest_arena;
    while (*place != arena)
        place = &(*place)->older;
    *place = arena->older;
    free(arena);
}

static tally_status commit_arena(th_device *device, const char *name, uint64_t size,
                                 uint64_t *address) {
    TH_TRY(th_account_admits(&device->account, TALLY_TERM_ARENA, name));
    th_named_arena *arena = calloc(1, sizeof *arena);
    if (arena == NULL)
        return th_fail_host_memory();
    *arena = (th_named_arena){
        .older = device->newest_arena,
        .size = th_round_up(size + device->driver.table.padding, device->driver.page),
        .is_with_driver = true};
    (void)snprintf(arena->name, sizeof arena->name, "%s", name);
    device->newest_arena = arena;
    th_lock_release(&device->lock);
    tally_status status = take_from_driver(device, arena->size, &arena->address);
    th_lock_acquire(&device->lock);
    /* Another thread may have taken the name, or the last term, meanwhile. */
    if (status == TALLY_OK &&
        (status = th_account_admits(&device->account, TALLY_TERM_ARENA, name)) != TALLY_OK) {
        th_lock_release(&device->lock);
        (void)th_driver_free(&device->driver, arena->address, arena->size);
        th_lock_acquire(&device->lock);
    }
    if (status != TALLY_OK) {
        forget_arena(device, arena);
        return status;
    }
    arena->is_with_driver = false;
    *address = arena->address;
    return th_account_set(&device->account, TALLY_TERM_ARENA, name, arena->size);
}

tally_status tally_arena_commit(tally_device id, const char *name, uint64_t size,
                                uint64_t *address) {
    if (address == NULL)
        return th_fail_null("address");
    *address = 0;
    if (size == 0)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "an arena cannot have 0 bytes");
    th_device *device = NULL;
    TH_TRY(lock_for_term(id, name, size, &device));
    return th_device_unlock(device, commit_arena(device, name, size, address));
}

static tally_status release_arena(th_device *device, const char *name) {
    th_named_arena *arena = find_arena(device, name);
    if (arena == NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "%s has no arena named '%s'", device->name,
                       name);
    }
    arena->is_with_driver = true;
    th_lock_release(&device->lock);
    const tally_status status = th_driver_free(&device->driver, arena->address, arena->size);
    th_lock_acquire(&device->lock);
    arena->is_with_driver = false;
    TH_TRY(status);
    forget_arena(device, arena);
    return th_account_set(&device->account, TALLY_TERM_ARENA, name, 0);
}

tally_status tally_arena_release(tally_device id, const char *name, tally_stream stream) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    if (th_pool_is_capturing(device->built_in)) {
        return th_fail(TALLY_ERROR_IN_USE,
                       "cannot release an arena of %s while a graph is being captured",
                       device->name);
    }
    TH_TRY(th_pool_drain_before(device->built_in, "release an arena"));
    TH_TRY(th_driver_await(&device->driver, stream));
    TH_TRY(lock_for_term(id, name, 0, &device));
    return th_device_unlock(device, release_arena(device, name));
}

tally_status th_device_check_no_arena(const th_device *device) {
    return device->newest_arena == NULL
               ? TALLY_OK
               : th_fail(TALLY_ERROR_IN_USE, "cannot close %s: release its arena '%s' first",
                         device->name, device->newest_arena->name);
}
