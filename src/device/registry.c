/* Opening, finding and closing devices. */
#include "backend/card.h"
#include "backend/host/host.h"
#include "backend/opencl/opencl.h"
#include "device/device.h"
#include "device/run_report.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

th_device th_devices[TH_KIND_COUNT][TH_DEVICES_PER_KIND];

static tally_status make_host(const void *argument, uint32_t index, tally_backend *backend) {
    (void)argument;
    if (index != 0) {
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE,
                       "unknown device cpu:%" PRIu32 ": the only index is 0", index);
    }
    th_host_backend(backend);
    return TALLY_OK;
}

static const struct {
    const char *name;
    th_backend_maker make; /* NULL if the caller opens devices of this kind */
    const void *argument;
} kinds[TH_KIND_COUNT] = {
    [TALLY_KIND_CPU] = {"cpu", make_host, NULL},
    [TALLY_KIND_SIM] = {"sim", NULL, NULL},
    [TALLY_KIND_CUSTOM] = {"custom", NULL, NULL},
    [TALLY_KIND_CUDA] = {"cuda", th_card_backend, &th_cuda},
    [TALLY_KIND_ASCEND] = {"ascend", th_card_backend, &th_ascend},
    [TALLY_KIND_HIP] = {"hip", th_card_backend, &th_hip},
    [TALLY_KIND_CUDA_PINNED] = {"cuda-pinned", th_card_pinned_backend, &th_cuda},
    [TALLY_KIND_ASCEND_PINNED] = {"ascend-pinned", th_card_pinned_backend, &th_ascend},
    [TALLY_KIND_HIP_PINNED] = {"hip-pinned", th_card_pinned_backend, &th_hip},
    [TALLY_KIND_OPENCL] = {"opencl", th_opencl_backend, NULL},
};

static th_lock registry_lock;
static _Atomic(th_device *) ever_opened;

static void guard_registry(void) {
    static th_fork_guard guard;
    th_fork_guard_add(&guard, &registry_lock, TH_RANK_REGISTRY, NULL);
}

void th_registry_lock(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, guard_registry);
    th_lock_acquire(&registry_lock);
}

void th_registry_unlock(void) {
    th_lock_release(&registry_lock);
}

th_device *th_devices_ever_opened(void) {
    return atomic_load_explicit(&ever_opened, memory_order_acquire);
}

static void after_fork_in_child(th_fork_guard *guard) {
    th_device *device = TH_CONTAINER(guard, th_device, fork_guard);
    device->driver.is_lost = device->driver.is_lost_at_fork;
    th_device_forget_visitors(device);
}

static void enlist(th_device *device, tally_device id) {
    device->was_ever_opened = true;
    device->id = id;
    th_run_report_note_open();
    (void)snprintf(device->name, sizeof device->name, id == TALLY_CPU ? "%s" : "%s:%" PRIu32,
                   kinds[th_kind_of(id)].name, th_index_of(id));
    th_fork_guard_add(&device->fork_guard, &device->lock, TH_RANK_DEVICE, after_fork_in_child);
    device->next_ever_opened = th_devices_ever_opened();
    atomic_store_explicit(&ever_opened, device, memory_order_release);
}

static tally_status open_device(tally_device id, th_backend_maker make, const void *argument) {
    th_device *device = th_device_slot(id);
    tally_backend backend;
    th_callout_begin("a backend");
    TH_TRY(th_driver_returned(make(argument, th_index_of(id), &backend)));
    if (!device->was_ever_opened)
        enlist(device, id);
    th_lock_acquire(&device->lock);
    tally_status status = th_driver_init(&device->driver, &backend);
    if (status == TALLY_OK) {
        device->driver.is_lost_at_fork =
            th_driver_has_events(&device->driver) && th_kind_of(id) != TALLY_KIND_SIM;
        device->driver.is_lost = false;
        status = th_device_open_pools(device);
    }
    th_lock_release(&device->lock);
    /* A caller's backend stays the caller's until it is open. */
    if (status != TALLY_OK && th_kind_of(id) != TALLY_KIND_CUSTOM && backend.close != NULL)
        backend.close(backend.context);
    return status;
}

tally_status th_device_add(uint32_t kind, th_backend_maker make, const void *argument,
                           tally_device *id) {
    TH_TRY(th_check_not_in_callout());
    if (id == NULL)
        return th_fail_null("device");
    th_registry_lock();
    uint32_t index = 0;
    while (index < TH_DEVICES_PER_KIND && th_device_default(&th_devices[kind][index]) != NULL)
        index++;
    const tally_status status =
        index < TH_DEVICES_PER_KIND
            ? open_device(TALLY_DEVICE(kind, index), make, argument)
            : th_fail(TALLY_ERROR_IN_USE, "all %d devices of kind %s are open", TH_DEVICES_PER_KIND,
                      kinds[kind].name);
    th_registry_unlock();
    if (status == TALLY_OK)
        *id = TALLY_DEVICE(kind, index);
    return status;
}

static tally_status fail_not_open(tally_device id) {
    return th_fail(TALLY_ERROR_UNKNOWN_DEVICE, "unknown device %s:%" PRIu32 ": it is not open",
                   kinds[th_kind_of(id)].name, th_index_of(id));
}

tally_status th_device_get(tally_device id, th_device **device) {
    *device = th_device_slot(id);
    TH_TRY(th_check_not_in_callout());
    if (*device == NULL) {
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE,
                       "unknown device: kind %" PRId32 " or index %" PRId32 " is out of range",
                       (int32_t)th_kind_of(id), (int32_t)th_index_of(id));
    }
    if (th_device_default(*device) != NULL)
        return TALLY_OK;
    const th_backend_maker make = kinds[th_kind_of(id)].make;
    if (make == NULL)
        return fail_not_open(id);
    th_registry_lock();
    const tally_status status = th_device_default(*device) == NULL
                                    ? open_device(id, make, kinds[th_kind_of(id)].argument)
                                    : TALLY_OK;
    th_registry_unlock();
    return status;
}

static tally_status check_closable(th_device *device) {
    th_registry_lock();
    th_lock_acquire(&device->lock);
    const tally_status status =
        device->built_in != NULL ? th_device_check_closable(device) : fail_not_open(device->id);
    th_lock_release(&device->lock);
    th_registry_unlock();
    return status;
}

static bool empty(th_pool *pool, void *status) {
    *(tally_status *)status = th_pool_empty(pool);
    return true;
}

tally_status tally_device_close(tally_device id) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    TH_TRY(check_closable(device));
    tally_status status = TALLY_OK;
    (void)th_device_visit_pools(device, empty, &status);
    TH_TRY(status);
    th_registry_lock();
    status = th_device_default(device) != NULL ? th_device_close_pools(device) : fail_not_open(id);
    if (status == TALLY_OK)
        th_driver_close(&device->driver);
    th_registry_unlock();
    return status;
}

/* Reads "" or ":N". */
static bool parse_index(const char *text, uint32_t *index) {
    const size_t digits = text[0] == ':' ? strspn(text + 1, "0123456789") : 0;
    const bool is_number = digits > 0 && digits < 10 && text[1 + digits] == '\0';
    *index = is_number ? (uint32_t)strtoul(text + 1, NULL, 10) : 0;
    return is_number || text[0] == '\0';
}

tally_status tally_device_find(const char *name, tally_device *id) {
    if (name == NULL || id == NULL)
        return th_fail_null(name == NULL ? "name" : "device");
    for (uint32_t kind = 0; kind < TH_KIND_COUNT; kind++) {
        const size_t length = strlen(kinds[kind].name);
        uint32_t index = 0;
        if (strncmp(name, kinds[kind].name, length) == 0 && parse_index(name + length, &index)) {
            th_device *device = NULL;
            TH_TRY(th_device_get(TALLY_DEVICE(kind, index), &device));
            *id = TALLY_DEVICE(kind, index);
            return TALLY_OK;
        }
    }
    th_set_message("unknown device '%.80s': write KIND or KIND:INDEX; the kinds are", name);
    for (uint32_t kind = 0; kind < TH_KIND_COUNT; kind++)
        th_set_message("%s%s %s", tally_last_error(), kind > 0 ? "," : "", kinds[kind].name);
    return TALLY_ERROR_UNKNOWN_DEVICE;
}
