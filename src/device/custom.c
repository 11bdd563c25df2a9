/* Devices whose backend the caller brings. */
#include "base/sized.h"
#include "device/device.h"

static tally_status copy_table(const void *table, uint32_t index, tally_backend *backend) {
    (void)index;
    TH_TRY(th_sized_read(backend, sizeof *backend, table, "backend"));
    backend->struct_size = sizeof *backend;
    return TALLY_OK;
}

tally_status tally_device_open(const tally_backend *backend, tally_device *device) {
    return th_device_add(TALLY_KIND_CUSTOM, copy_table, backend, device);
}
