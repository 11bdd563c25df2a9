/* Which allocator is each device's default. The choice is made here, under the registry's lock, so
 * that a reader has one pointer to load. */
#include "device/device.h"
#include "wrap/wrappers.h"

#include <inttypes.h>
#include <string.h>

static tally_allocator *kind_overrides[TH_KIND_COUNT];

static uint32_t kind_of(const th_device *device) {
    return (uint32_t)((uint64_t)((const char *)device - (const char *)th_devices) /
                      sizeof th_devices[0]);
}

/* Counting wrappers over one device's built-in pool can lie over its siblings' pools too. */
static bool can_branch(tally_allocator *allocator, uint32_t kind) {
    tally_allocator *beneath = th_beneath_counting(allocator);
    for (size_t index = 0; index < TH_DEVICES_PER_KIND && beneath != allocator; index++) {
        th_pool *built_in = th_devices[kind][index].built_in;
        if (built_in != NULL && th_pool_allocator(built_in) == beneath)
            return true;
    }
    return false;
}

/* What a kind's override, which may be NULL, is for one of the kind's devices. */
static tally_status fit_to(const th_device *device, tally_allocator *for_kind,
                           tally_allocator **fitted) {
    *fitted = for_kind;
    return for_kind != NULL && can_branch(for_kind, kind_of(device))
               ? th_counting_branch(for_kind, th_pool_allocator(device->built_in), fitted)
               : TALLY_OK;
}

tally_status th_device_publish_default(th_device *device) {
    tally_allocator *chosen = NULL;
    TH_TRY(fit_to(device, kind_overrides[kind_of(device)], &chosen));
    chosen = device->override != NULL ? device->override : chosen;
    tally_allocator *built_in = th_pool_allocator(device->built_in);
    th_allocator_mark(built_in, kind_of(device) == TALLY_KIND_CPU
                                    ? TH_MARK_DEFAULT | TH_MARK_CPU_DEFAULT | TH_MARK_HOST_PAGES
                                    : TH_MARK_DEFAULT);
    chosen = chosen != NULL ? chosen : built_in;
    th_scope_sets_cover(device, chosen);
    atomic_store_explicit(&device->default_allocator, chosen, memory_order_release);
    return TALLY_OK;
}

tally_status th_device_check_unheld(th_device *device) {
    if (device->override != NULL) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot close %s: remove its override first",
                       device->name);
    }
    const tally_status status = th_allocator_check_unheld(th_pool_allocator(device->built_in));
    return status == TALLY_OK
               ? TALLY_OK
               : th_fail(status, "cannot close %s: %s", device->name, tally_last_error());
}

static bool is_same(th_pool *pool, void *other) {
    return pool == other;
}

/* The device whose memory an allocator hands out, or NULL if the library cannot tell. */
static const th_device *home_of(tally_allocator *allocator) {
    th_pool *pool = th_pool_beneath(allocator);
    return pool != NULL ? th_visit_all_pools(is_same, pool) : NULL;
}

/* Another kind may reach the same memory: pinned memory serves the CPU, though not the reverse. */
static bool can_serve(const th_device *home, uint32_t kind, const th_device *device) {
    const char *identity = home->driver.identity;
    const bool is_host_memory = strcmp(identity, "cpu") == 0;
    if (kind == TALLY_KIND_CPU)
        return is_host_memory;
    return device == home ||
           (device != NULL && kind_of(home) != kind && !is_host_memory && identity[0] != '\0' &&
            strcmp(identity, device->driver.identity) == 0);
}

/* `device` is NULL for a whole kind. */
static tally_status check_fit(const th_device *home, uint32_t kind, const th_device *device) {
    if (home == NULL || can_serve(home, kind, device))
        return TALLY_OK;
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                   "the allocator hands out memory of %s, so it cannot serve %s", home->name,
                   device != NULL
                       ? device->name
                       : "the whole kind; only counting wrappers over a built-in pool can");
}

static bool passes_through_callbacks(tally_allocator *allocator) {
    while (allocator != NULL &&
           (!th_is_tracker(allocator) || th_tracker_from(allocator)->source->is_inner))
        allocator = allocator->inner;
    return allocator != NULL;
}

/* Comes before any device's default changes, so that none of those changes can fail. */
static tally_status branch_out(tally_allocator *allocator, uint32_t kind) {
    for (size_t index = 0; index < TH_DEVICES_PER_KIND; index++) {
        const th_device *device = &th_devices[kind][index];
        tally_allocator *fitted = NULL;
        TH_TRY(device->built_in != NULL ? fit_to(device, allocator, &fitted) : TALLY_OK);
    }
    return TALLY_OK;
}

static tally_status admit(tally_allocator *allocator, uint32_t kind, const th_device *device) {
    TH_TRY(th_allocator_check_alive(allocator));
    const th_device *home = home_of(allocator);
    TH_TRY(device == NULL && can_branch(allocator, kind) ? branch_out(allocator, kind)
                                                         : check_fit(home, kind, device));
    atomic_fetch_add(&allocator->overrides, 1);
    if (home == th_device_slot(TALLY_CPU) && !passes_through_callbacks(allocator))
        th_allocator_mark(allocator, TH_MARK_HOST_PAGES);
    for (tally_allocator *layer = allocator; layer != NULL; layer = layer->inner) {
        th_allocator_mark(layer,
                          TH_MARK_DEFAULT | (kind == TALLY_KIND_CPU ? TH_MARK_CPU_DEFAULT : 0));
    }
    return TALLY_OK;
}

static tally_status replace(uint32_t kind, th_device *device, tally_allocator *allocator,
                            tally_allocator **previous) {
    if (device != NULL && device->built_in == NULL)
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE, "%s has just been closed", device->name);
    TH_TRY(allocator != NULL ? admit(allocator, kind, device) : TALLY_OK);
    tally_allocator **slot = device != NULL ? &device->override : &kind_overrides[kind];
    tally_allocator *replaced = *slot;
    *slot = allocator;
    for (size_t index = 0; index < TH_DEVICES_PER_KIND; index++)
        if (th_devices[kind][index].built_in != NULL)
            (void)th_device_publish_default(&th_devices[kind][index]);
    if (replaced != NULL)
        atomic_fetch_sub(&replaced->overrides, 1);
    if (previous != NULL)
        *previous = replaced;
    return TALLY_OK;
}

static tally_status set_override(uint32_t kind, th_device *device, tally_allocator *allocator,
                                 tally_allocator **previous) {
    th_registry_lock();
    const tally_status status = replace(kind, device, allocator, previous);
    th_registry_unlock();
    return status;
}

tally_status tally_set_device_override(tally_device id, tally_allocator *allocator,
                                       tally_allocator **previous) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    return set_override(th_kind_of(id), device, allocator, previous);
}

tally_status tally_set_kind_override(int32_t kind, tally_allocator *allocator,
                                     tally_allocator **previous) {
    TH_TRY(th_check_not_in_callout());
    if (kind < 0 || kind >= TH_KIND_COUNT) {
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE,
                       "unknown device: kind %" PRId32 " is out of range", kind);
    }
    return set_override((uint32_t)kind, NULL, allocator, previous);
}
