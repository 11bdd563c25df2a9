/* Opening a block of another process on one of our devices. */
#include "ipc/imports.h"

#include "device/device.h"

#include <string.h>

tally_status tally_ipc_open(tally_device device, const tally_ipc_handle *handle, void **pointer) {
    if (handle == NULL || pointer == NULL)
        return th_fail_null(handle == NULL ? "handle" : "pointer");
    *pointer = NULL;
    th_export_handle contents;
    memcpy(&contents, handle->bytes, sizeof contents);
    if (contents.magic != TH_EXPORT_MAGIC) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "cannot import: the handle is not from this version of tally_ipc_export");
    }
    th_device *importing = NULL;
    TH_TRY(th_device_get(device, &importing));
    return th_import_open(&importing->driver, &contents, pointer);
}
