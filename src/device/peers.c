/* Access from one device to another's memory. */
#include "device/device.h"
#include "ipc/imports.h"

#include <tallyheap/streams.h>

static bool fails_to_reopen(th_pool *pool, void *status) {
    *(tally_status *)status = th_pool_reopen(pool);
    return *(tally_status *)status != TALLY_OK;
}

static tally_status open_to(th_device *device, const th_device *peer) {
    const th_driver *driver = &device->driver;
    if (driver->table.enable_peer == NULL ||
        driver->table.enable_peer != peer->driver.table.enable_peer) {
        return th_fail(TALLY_ERROR_UNSUPPORTED, "%s cannot be given access to %s", peer->name,
                       device->name);
    }
    TH_TRY(TH_DRIVER_CALL(driver, enable_peer, peer->driver.table.context));
    tally_status status = TALLY_OK;
    return th_device_visit_pools(device, fails_to_reopen, &status) ? status
                                                                   : th_imports_reopen(driver);
}

tally_status tally_enable_peer_access(tally_device device, tally_device peer) {
    th_device *owner = NULL;
    th_device *visitor = NULL;
    TH_TRY(th_device_get(device, &owner));
    TH_TRY(th_device_get(peer, &visitor));
    return owner != visitor ? open_to(owner, visitor) : TALLY_OK;
}
