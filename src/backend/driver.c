#include "backend/driver.h"

#include "base/lock.h"
#include "base/sized.h"

#include <inttypes.h>
#include <stdio.h>

#define SMALLEST_PAGE (2 * TH_MIB)
enum { SMALLEST_ALIGNMENT = 64, DEFAULT_ALIGNMENT = 512 };

static _Thread_local char driver_words[TH_MESSAGE_SIZE];

tally_status tally_backend_error(int64_t code, const char *text) {
    (void)snprintf(driver_words, sizeof driver_words, "code %" PRId64 ", %s", code,
                   text != NULL ? text : "no text");
    th_set_message("%s", driver_words);
    return TALLY_ERROR_DRIVER;
}

tally_status th_driver_result(const th_driver *driver, const char *callback, tally_status status) {
    if (status == TALLY_OK)
        return TALLY_OK;
    const char *reason = driver_words[0] != '\0' ? driver_words : tally_status_name(status);
    th_set_message("%s: %s failed: %s", driver->name, callback, reason);
    driver_words[0] = '\0';
    return status == TALLY_ERROR_OUT_OF_MEMORY || status == TALLY_ERROR_HOST_MEMORY
               ? status
               : TALLY_ERROR_DRIVER;
}

tally_status th_fail_forked(const char *name) {
    return th_fail(TALLY_ERROR_UNSUPPORTED,
                   "%s cannot be used in a process that was forked after its driver was loaded: "
                   "spawn the process instead",
                   name);
}

typedef struct callback {
    const char *name;
    bool is_set;
} callback;

#define CALLBACK(name)                                                                             \
    { #name, table->name != NULL }

static tally_status check_group(const callback *group, size_t count, bool is_required) {
    const char *missing = NULL;
    const char *present = NULL;
    for (size_t i = count; i-- > 0;)
        *(group[i].is_set ? &present : &missing) = group[i].name;
    if (missing != NULL && is_required)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the backend lacks `%s`", missing);
    if (missing != NULL && present != NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the backend has `%s` but lacks `%s`", present,
                       missing);
    }
    return TALLY_OK;
}

static tally_status check_handles(const tally_backend *table) {
    const bool has_handles = (table->flags & TALLY_BACKEND_HANDLES) != 0;
    const bool has_offsets = (table->flags & TALLY_BACKEND_HANDLE_OFFSETS) != 0;
    const char *flaw =
        has_offsets && !has_handles
            ? "has TALLY_BACKEND_HANDLE_OFFSETS but lacks TALLY_BACKEND_HANDLES"
        : has_handles && !has_offsets && table->reserve != NULL
            ? "has handles, and so cannot have virtual memory without TALLY_BACKEND_HANDLE_OFFSETS"
        : has_handles && table->import_extent != NULL ? "has handles, and so cannot share extents"
                                                      : NULL;
    return flaw == NULL ? TALLY_OK : th_fail(TALLY_ERROR_INVALID_ARGUMENT, "the backend %s", flaw);
}

static tally_status check_callbacks(const tally_backend *table) {
    const callback segments[] = {CALLBACK(allocate), CALLBACK(free)};
    const callback virtual_memory[] = {CALLBACK(reserve), CALLBACK(unreserve), CALLBACK(create),
                                       CALLBACK(release), CALLBACK(map),       CALLBACK(unmap)};
    const callback events[] = {CALLBACK(event_create), CALLBACK(event_destroy),
                               CALLBACK(event_record), CALLBACK(event_query),
                               CALLBACK(event_synchronize)};
    const callback shared_extents[] = {CALLBACK(export_extent), CALLBACK(import_extent)};
    const callback shared_segments[] = {CALLBACK(export_segment), CALLBACK(import_segment),
                                        CALLBACK(close_segment)};
    TH_TRY(check_group(segments, TH_COUNT(segments), true));
    TH_TRY(check_group(virtual_memory, TH_COUNT(virtual_memory),
                       table->set_access != NULL || table->import_extent != NULL));
    TH_TRY(check_group(shared_extents, TH_COUNT(shared_extents), false));
    TH_TRY(check_group(shared_segments, TH_COUNT(shared_segments), false));
    TH_TRY(check_handles(table));
    if (table->drain != NULL && (table->flags & TALLY_BACKEND_SYNCHRONOUS) != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "the backend has `drain`, and so cannot be TALLY_BACKEND_SYNCHRONOUS");
    }
    return check_group(events, TH_COUNT(events),
                       table->stream_wait != NULL || table->synchronize_device != NULL ||
                           table->drain != NULL);
}

static tally_status check_bound(const tally_backend *table, const char *name, uint64_t bound) {
    return bound == 0 || bound >= th_max(table->granularity, SMALLEST_PAGE)
               ? TALLY_OK
               : th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                         "the backend's %s, %" PRIu64 ", is under one page", name, bound);
}

static tally_status check_sizes(const tally_backend *table) {
    if (!th_is_power_of_two(table->alignment) || table->alignment < SMALLEST_ALIGNMENT ||
        table->alignment > SMALLEST_PAGE) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "the backend's alignment, %" PRIu64
                       ", is not a power of two from 64 to 2 MiB",
                       table->alignment);
    }
    if (!th_is_power_of_two(table->granularity) || table->granularity > TH_GIB) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "the backend's granularity, %" PRIu64 ", is not a power of two up to 1 GiB",
                       table->granularity);
    }
    TH_TRY(check_bound(table, "max_segment_size", table->max_segment_size));
    TH_TRY(check_bound(table, "max_addresses", table->max_addresses));
    TH_TRY(check_bound(table, "max_reservation", table->max_reservation));
    if (table->padding > TH_MIB) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "the backend's padding, %" PRIu64 ", is over 1 MiB", table->padding);
    }
    return TALLY_OK;
}

tally_status th_driver_init(th_driver *driver, const tally_backend *backend) {
    tally_backend *table = &driver->table;
    TH_TRY(th_sized_read(table, sizeof *table, backend, "backend"));
    if (table->version != TALLY_BACKEND_VERSION) {
        return th_fail(TALLY_ERROR_UNSUPPORTED,
                       "the backend has version %" PRIu64 ", and this library knows version %d",
                       table->version, TALLY_BACKEND_VERSION);
    }
    table->alignment = table->alignment != 0 ? table->alignment : DEFAULT_ALIGNMENT;
    table->granularity = table->granularity != 0 ? table->granularity : SMALLEST_PAGE;
    TH_TRY(check_callbacks(table));
    TH_TRY(check_sizes(table));
    (void)snprintf(driver->name, sizeof driver->name, "%s",
                   table->name != NULL ? table->name : "custom");
    (void)snprintf(driver->identity, sizeof driver->identity, "%s",
                   table->identity != NULL ? table->identity : "");
    table->name = table->identity = NULL;
    driver->spare_event = NULL;
    driver->page = th_max(table->granularity, SMALLEST_PAGE);
    return TALLY_OK;
}

void th_driver_close(const th_driver *driver) {
    if (driver->table.close != NULL && !driver->is_lost) {
        th_callout_begin("a backend");
        driver->table.close(driver->table.context);
        th_callout_end();
    }
}

/* `most` is 0 for no bound. The amount is counted first, so that racing calls cannot pass it. */
static bool admit(_Atomic uint64_t *held, uint64_t amount, uint64_t most) {
    return atomic_fetch_add(held, amount) + amount <= most || most == 0;
}

static tally_status discount_if(bool applies, _Atomic uint64_t *held, uint64_t amount,
                                tally_status status) {
    atomic_fetch_sub(held, applies ? amount : 0);
    return status;
}

static tally_status taken(_Atomic uint64_t *held, uint64_t amount, tally_status status) {
    return discount_if(status != TALLY_OK, held, amount, status);
}

static tally_status returned(_Atomic uint64_t *held, uint64_t amount, tally_status status) {
    return discount_if(status == TALLY_OK, held, amount, status);
}

tally_status th_driver_allocate(th_driver *driver, uint64_t size, uint64_t *address) {
    return taken(&driver->segments, 1,
                 admit(&driver->segments, 1, driver->table.max_segments)
                     ? TH_DRIVER_CALL(driver, allocate, size, address)
                     : TALLY_ERROR_OUT_OF_MEMORY);
}

tally_status th_driver_free(th_driver *driver, uint64_t address, uint64_t size) {
    return returned(&driver->segments, 1, TH_DRIVER_CALL(driver, free, address, size));
}

tally_status th_driver_create(th_driver *driver, uint64_t size, uint64_t *extent) {
    return taken(&driver->segments, 1,
                 admit(&driver->segments, 1, driver->table.max_segments)
                     ? TH_DRIVER_CALL(driver, create, size, extent)
                     : TALLY_ERROR_OUT_OF_MEMORY);
}

tally_status th_driver_release(th_driver *driver, uint64_t extent, uint64_t size) {
    return returned(&driver->segments, 1, TH_DRIVER_CALL(driver, release, extent, size));
}

tally_status th_driver_reserve(th_driver *driver, uint64_t size, uint64_t *address) {
    const uint64_t largest = driver->table.max_reservation;
    if (largest != 0 && size > largest)
        return TALLY_ERROR_OUT_OF_MEMORY;
    return taken(&driver->addresses, size,
                 admit(&driver->addresses, size, driver->table.max_addresses)
                     ? TH_DRIVER_CALL(driver, reserve, size, address)
                     : TALLY_ERROR_OUT_OF_MEMORY);
}

tally_status th_driver_unreserve(th_driver *driver, uint64_t address, uint64_t size) {
    return returned(&driver->addresses, size, TH_DRIVER_CALL(driver, unreserve, address, size));
}

bool th_driver_is_out_of_segments(const th_driver *driver) {
    return driver->table.max_segments != 0 &&
           atomic_load(&driver->segments) >= driver->table.max_segments;
}

tally_status th_driver_synchronize(const th_driver *driver) {
    if (driver->is_lost)
        return th_fail_forked(driver->name);
    th_callout_begin("a backend");
    return th_driver_result(
        driver, "synchronize_device",
        th_driver_returned(driver->table.synchronize_device(driver->table.context)));
}

tally_status th_driver_drain(const th_driver *driver, bool *is_drained) {
    int32_t answer = driver->table.drain == NULL;
    TH_LOCK_CHECK(th_lock_check_none_held());
    const tally_status status = answer ? TALLY_OK : TH_DRIVER_CALL(driver, drain, &answer);
    *is_drained = status == TALLY_OK && answer != 0;
    /* Out of memory would promise a verdict on a request. */
    return status == TALLY_ERROR_OUT_OF_MEMORY ? TALLY_ERROR_DRIVER : status;
}

tally_status th_driver_require_drain(const th_driver *driver, const char *purpose) {
    bool is_drained = false;
    TH_TRY(th_driver_drain(driver, &is_drained));
    return is_drained
               ? TALLY_OK
               : th_fail(TALLY_ERROR_IN_USE, "cannot %s on %s: work may still wait in a host queue",
                         purpose, driver->name);
}

static tally_status await_by_event(const th_driver *driver, tally_stream stream, void *event) {
    TH_TRY(TH_DRIVER_CALL(driver, event_record, event, stream));
    return TH_DRIVER_CALL(driver, event_synchronize, event);
}

tally_status th_driver_await(th_driver *driver, tally_stream stream) {
    if (!th_driver_has_events(driver))
        return TALLY_OK; /* its `free` waits by itself */
    TH_LOCK_CHECK(th_lock_check_none_held());
    int32_t is_capturing = 0;
    if (driver->table.stream_is_capturing != NULL)
        TH_TRY(TH_DRIVER_CALL(driver, stream_is_capturing, stream, &is_capturing));
    if (is_capturing)
        return th_fail(TALLY_ERROR_IN_USE, "cannot wait for stream %p: it is capturing", stream);
    void *event = atomic_exchange(&driver->spare_event, NULL);
    TH_TRY(event == NULL ? TH_DRIVER_CALL(driver, event_create, &event) : TALLY_OK);
    const tally_status status = await_by_event(driver, stream, event);
    const tally_status destroyed = TH_DRIVER_CALL(driver, event_destroy, event);
    if (destroyed != TALLY_OK)
        atomic_store(&driver->spare_event, event);
    return status != TALLY_OK ? status : destroyed;
}

void th_driver_memory_info(const th_driver *driver, int64_t *free_bytes, int64_t *total_bytes) {
    *free_bytes = *total_bytes = TALLY_UNSET;
    if (driver->table.memory_info != NULL && !driver->is_lost &&
        TH_DRIVER_CALLBACK(driver, memory_info, free_bytes, total_bytes) != TALLY_OK) {
        *free_bytes = *total_bytes = TALLY_UNSET;
        driver_words[0] = '\0';
    }
}
