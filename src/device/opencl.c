/* The public calls for OpenCL devices. */
#include "backend/opencl/opencl.h"
#include "device/device.h"

#include <tallyheap/opencl.h>

tally_status tally_opencl_open(tally_stream queue, tally_device *device) {
    tally_backend backend;
    TH_TRY(th_opencl_backend_on(queue, &backend));
    const tally_status status = tally_device_open(&backend, device);
    if (status != TALLY_OK)
        backend.close(backend.context);
    return status;
}

tally_status tally_opencl_get_queue(tally_device id, tally_stream *queue) {
    if (queue == NULL)
        return th_fail_null("queue");
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    *queue = th_opencl_default_queue(&device->driver.table);
    return *queue != NULL
               ? TALLY_OK
               : th_fail(TALLY_ERROR_UNKNOWN_DEVICE, "%s is not an OpenCL device", device->name);
}
