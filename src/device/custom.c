/* Backend tables that the caller brings, or asks to see. */
#include "base/sized.h"
#include "device/device.h"

_Atomic bool th_addresses_may_coincide;

static tally_status copy_table(const void *table, uint32_t index, tally_backend *backend) {
    (void)index;
    TH_TRY(th_sized_read(backend, sizeof *backend, table, "backend"));
    backend->struct_size = sizeof *backend;
    if ((backend->flags & TALLY_BACKEND_HANDLES) == 0)
        th_addresses_may_coincide = true;
    return TALLY_OK;
}

tally_status tally_device_open(const tally_backend *backend, tally_device *device) {
    return th_device_add(TALLY_KIND_CUSTOM, copy_table, backend, device);
}

tally_status tally_device_get_backend(tally_device id, tally_backend *backend) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    const th_driver *driver = &device->driver;
    tally_backend table = driver->table;
    table.name = driver->name;
    table.identity = driver->identity[0] != '\0' ? driver->identity : NULL;
    table.close = NULL;
    return th_sized_write_filled(backend, &table, sizeof table, "backend", 0);
}
