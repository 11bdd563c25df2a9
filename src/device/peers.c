/* Access from one device to another's memory. */
#include "device/device.h"
#include "ipc/imports.h"

#include <tallyheap/streams.h>

static tally_status open_to(th_device *device, const th_device *peer) {
    const th_driver *driver = &device->driver;
    if (driver->table.enable_peer == NULL ||
        driver->table.enable_peer != peer->driver.table.enable_peer) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s cannot be given access to %s", peer->name,
                       device->name);
    }
    TH_TRY(TH_DRIVER_CALL(driver, enable_peer, peer->driver.table.context));
    TH_TRY(th_pool_reopen(device->built_in));
    for (size_t i = 0; i < device->other_pools.count; i++) {
        TH_TRY(th_pool_reopen(device->other_pools.items[i]));
    }
    return th_imports_reopen(driver);
}

tally_status tally_enable_peer_access(tally_device device, tally_device peer) {
    th_device *owner = NULL;
    th_device *visitor = NULL;
    TH_TRY(th_device_get(device, &owner));
    TH_TRY(th_device_get(peer, &visitor));
    if (owner == visitor) {
        return TALLY_OK;
    }
    th_lock_acquire(&owner->lock);
    const tally_status status = open_to(owner, visitor);
    th_lock_release(&owner->lock);
    return status;
}
