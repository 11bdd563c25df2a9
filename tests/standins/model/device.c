#include "device.h"

#include "queues.h"

/* CUDA's programming guide, "Prohibited and Unhandled Operations": it is invalid to synchronize a
 * device or context that has a capturing stream, in any capture mode. */
result device_synchronize(void) {
    const int device = this_thread()->device;
    for (const stream *each = all_streams; each != NULL; each = each->next)
        if (each->device == device && each->capture != NULL)
            return capture_ruin(each->capture, CAPTURE_FORBIDS,
                                "the host waits for a device that is capturing");
    model.host_waits += streams_drain(device);
    return OK;
}
