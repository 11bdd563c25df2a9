/* The pools of one device. */
#include "device/device.h"
#include "ipc/imports.h"

#include <stdlib.h>

bool th_device_relieve(th_device *device, const th_pool *asking) {
    bool gave = device->built_in != asking && th_pool_relieve(device->built_in);
    for (size_t i = 0; i < device->other_pools.count; i++) {
        th_pool *pool = device->other_pools.items[i];
        gave |= pool != asking && th_pool_relieve(pool);
    }
    return gave;
}

static bool relieve(void *context, const th_pool *asking) {
    th_device *device = context;
    th_lock_acquire(&device->lock);
    const bool gave = th_device_relieve(device, asking);
    th_lock_release(&device->lock);
    return gave;
}

static tally_status destroy_pool(th_device *device, th_pool *pool) {
    for (size_t i = 0; i < device->other_pools.count; i++) {
        if (device->other_pools.items[i] == pool) {
            TH_TRY(th_pool_destroy(pool));
            device->other_pools.items[i] = device->other_pools.items[--device->other_pools.count];
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                   "the built-in allocator of %s belongs to the library; close the device instead",
                   device->name);
}

static tally_status destroy(void *context, th_pool *pool) {
    th_device *device = context;
    th_lock_acquire(&device->lock);
    const tally_status status = destroy_pool(device, pool);
    th_lock_release(&device->lock);
    return status;
}

static tally_status create_pool(th_device *device, const char *options, th_pool **pool) {
    const th_pool_owner owner = {device,  device->name, &device->account,
                                 relieve, destroy,      device->id};
    return th_pool_create(&device->driver, &owner, options, pool);
}

tally_status th_device_open_pools(th_device *device) {
    TH_TRY(create_pool(device, NULL, &device->built_in));
    th_account_open(&device->account, device->name, device->driver.identity);
    th_device_publish_default(device);
    return TALLY_OK;
}

tally_status th_device_close_pools(th_device *device) {
    TH_TRY(th_device_check_unheld(device));
    if (device->other_pools.count > 0) {
        return th_fail(TALLY_ERROR_IN_USE, "cannot close %s: destroy its %zu further pool(s) first",
                       device->name, device->other_pools.count);
    }
    TH_TRY(th_device_check_no_arena(device));
    TH_TRY(th_imports_check_none(&device->driver));
    TH_TRY(th_pool_destroy(device->built_in));
    th_account_close(&device->account);
    atomic_store_explicit(&device->default_allocator, NULL, memory_order_release);
    device->built_in = NULL;
    return TALLY_OK;
}

static tally_status add_pool(th_device *device, const char *options, tally_allocator **allocator) {
    th_pool *pool = NULL;
    TH_TRY(TH_ARRAY_RESERVE(&device->other_pools, device->other_pools.count + 1));
    TH_TRY(create_pool(device, options, &pool));
    device->other_pools.items[device->other_pools.count++] = pool;
    *allocator = th_pool_allocator(pool);
    return TALLY_OK;
}

tally_status tally_pool_create(tally_device id, const char *options, tally_allocator **pool) {
    if (pool == NULL) {
        return th_fail_null("pool");
    }
    *pool = NULL;
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    th_lock_acquire(&device->lock);
    const tally_status status = add_pool(device, options, pool);
    th_lock_release(&device->lock);
    return status;
}
