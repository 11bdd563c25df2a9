/* OpenCL devices and their shared virtual memory. */
#include "backend/opencl/opencl.h"

#include "backend/library.h"
#include "backend/opencl/state.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* What clSVMAlloc promises is the size of the largest OpenCL type, long16. */
enum { SVM_ALIGNMENT = 128, MOST_PLATFORMS = 16, MOST_DEVICES = 64 };

th_opencl_api th_cl;

#define SYMBOL(result, name, ...) {#name, &th_cl.name, TH_REQUIRED},
static const th_symbol symbols[] = {TH_OPENCL_FUNCTIONS(SYMBOL){0}};
static const char *const names[] = {"libOpenCL.so.1", NULL};
static th_library library = {.names = names, .symbols = symbols};

static const char *error_name(int32_t code) {
#define NAME_CASE(name, value)                                                                     \
    case value:                                                                                    \
        return #name;
    switch (code) {
        TH_OPENCL_ERRORS(NAME_CASE)
    default:
        return "an error";
    }
}

tally_status th_cl_result(const char *function, int32_t code) {
    if (code == 0)
        return TALLY_OK;
    char text[128];
    (void)snprintf(text, sizeof text, "%s from %s", error_name(code), function);
    (void)tally_backend_error(code, text);
    return TALLY_ERROR_DRIVER;
}

/* ---- Memory ---- */

/* Drivers grant more than the device has, and fail at a later launch, too late for any remedy. */
static tally_status allocate(void *context, uint64_t size, uint64_t *address) {
    th_opencl *self = context;
    const bool fits = atomic_fetch_add(&self->used_bytes, size) + size <= self->total_bytes;
    void *start = fits ? th_cl.clSVMAlloc(self->context, TH_CL_MEM_READ_WRITE, size, 0) : NULL;
    if (start == NULL) {
        self->used_bytes -= size;
        return TALLY_ERROR_OUT_OF_MEMORY;
    }
    *address = th_address_of(start);
    return TALLY_OK;
}

static tally_status free_segment(void *context, uint64_t address, uint64_t size) {
    th_opencl *self = context;
    th_cl.clSVMFree(self->context, th_pointer_to(address));
    self->used_bytes -= size;
    return TALLY_OK;
}

/* OpenCL has no query for free memory. */
static tally_status memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    const th_opencl *self = context;
    *free_bytes = TALLY_UNSET;
    *total_bytes = (int64_t)self->total_bytes;
    return TALLY_OK;
}

/* ---- Finding devices ---- */

typedef struct device_list {
    th_cl_device items[MOST_DEVICES];
    uint32_t count;
} device_list;

static tally_status list_devices(device_list *devices) {
    th_cl_platform platforms[MOST_PLATFORMS];
    uint32_t platform_count = 0;
    int32_t code = th_cl.clGetPlatformIDs(MOST_PLATFORMS, platforms, &platform_count);
    devices->count = 0;
    if (code == TH_CL_PLATFORM_NOT_FOUND_KHR)
        return TALLY_OK;
    TH_TRY(th_cl_result("clGetPlatformIDs", code));
    for (uint32_t i = 0; i < th_min(platform_count, MOST_PLATFORMS); i++) {
        const uint32_t room = MOST_DEVICES - devices->count;
        uint32_t found = 0;
        /* A platform without devices, or a broken one, must not hide the others. */
        code = th_cl.clGetDeviceIDs(platforms[i], TH_CL_DEVICE_TYPE_ALL, room,
                                    devices->items + devices->count, &found);
        devices->count += code == 0 ? (uint32_t)th_min(found, room) : 0;
    }
    return TALLY_OK;
}

static tally_status require_shared_memory(th_cl_device device) {
    uint64_t abilities = 0;
    /* Before OpenCL 2.0 the question itself is an error. */
    (void)th_cl.clGetDeviceInfo(device, TH_CL_DEVICE_SVM_CAPABILITIES, sizeof abilities, &abilities,
                                NULL);
    if ((abilities & TH_CL_DEVICE_SVM_COARSE_GRAIN_BUFFER) != 0)
        return TALLY_OK;
    char name[256] = "";
    (void)th_cl.clGetDeviceInfo(device, TH_CL_DEVICE_NAME, sizeof name - 1, name, NULL);
    return th_fail(TALLY_ERROR_UNSUPPORTED, "the OpenCL device '%s' has no shared virtual memory",
                   name);
}

/* Without a UUID, its place in the list serves, which holds while processes see the same drivers.
 */
static void find_identity(th_opencl *self) {
    unsigned char uuid[TH_CL_UUID_SIZE_KHR];
    if (th_cl.clGetDeviceInfo(self->device, TH_CL_DEVICE_UUID_KHR, sizeof uuid, uuid, NULL) == 0) {
        char *end = self->identity + snprintf(self->identity, sizeof self->identity, "opencl-");
        for (size_t i = 0; i < sizeof uuid; i++)
            end += snprintf(end, sizeof "ff", "%02x", uuid[i]);
        return;
    }
    device_list devices;
    (void)list_devices(&devices);
    for (uint32_t i = 0; i < devices.count; i++)
        if (devices.items[i] == self->device)
            (void)snprintf(self->identity, sizeof self->identity, "opencl-%" PRIu32, i);
}

/* ---- Opening and closing ---- */

static void close_device(void *context) {
    th_opencl *self = context;
    if (self->default_queue != NULL)
        (void)th_cl.clReleaseCommandQueue(self->default_queue);
    if (self->context != NULL)
        (void)th_cl.clReleaseContext(self->context);
    free(self);
}

static tally_status create_context(th_opencl *self, uint32_t index) {
    device_list devices;
    TH_TRY(list_devices(&devices));
    if (index >= devices.count) {
        return th_fail(TALLY_ERROR_UNKNOWN_DEVICE,
                       "unknown device opencl:%" PRIu32 ": %s finds %" PRIu32 " %s", index,
                       names[0], devices.count, devices.count == 1 ? "device" : "devices");
    }
    self->device = devices.items[index];
    TH_TRY(require_shared_memory(self->device));
    int32_t code = 0;
    self->context = th_cl.clCreateContext(NULL, 1, &self->device, NULL, NULL, &code);
    TH_TRY(th_cl_result("clCreateContext", code));
    return th_opencl_create_queue(self, &self->default_queue);
}

static tally_status join_context(th_opencl *self, th_cl_queue queue) {
    uint64_t properties = 0;
    th_cl_context context = NULL;
    TH_TRY(TH_CL_GET(clGetCommandQueueInfo, queue, TH_CL_QUEUE_PROPERTIES, &properties));
    if ((properties & TH_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) != 0) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "the queue runs out of order, and a stream must run in order");
    }
    TH_TRY(TH_CL_GET(clGetCommandQueueInfo, queue, TH_CL_QUEUE_DEVICE, &self->device));
    TH_TRY(require_shared_memory(self->device));
    TH_TRY(TH_CL_GET(clGetCommandQueueInfo, queue, TH_CL_QUEUE_CONTEXT, &context));
    TH_TRY(TH_CL(clRetainContext, context));
    self->context = context;
    TH_TRY(TH_CL(clRetainCommandQueue, queue));
    self->default_queue = queue;
    return TALLY_OK;
}

static tally_status fill_table(th_opencl *self, tally_backend *backend) {
    uint64_t largest = 0;
    TH_TRY(TH_CL_GET(clGetDeviceInfo, self->device, TH_CL_DEVICE_MAX_MEM_ALLOC_SIZE, &largest));
    TH_TRY(
        TH_CL_GET(clGetDeviceInfo, self->device, TH_CL_DEVICE_GLOBAL_MEM_SIZE, &self->total_bytes));
    find_identity(self);
    *backend = (tally_backend){.struct_size = sizeof *backend,
                               .version = TALLY_BACKEND_VERSION,
                               .name = "opencl",
                               .context = self,
                               .alignment = SVM_ALIGNMENT,
                               .max_segment_size = th_round_down(largest, 2 * TH_MIB),
                               .identity = self->identity[0] != '\0' ? self->identity : NULL,
                               .allocate = allocate,
                               .free = free_segment,
                               .close = close_device,
                               .memory_info = memory_info};
    th_opencl_add_queues(backend);
    return TALLY_OK;
}

static tally_status open_device(th_cl_queue queue, uint32_t index, tally_backend *backend) {
    TH_TRY(th_library_load(&library));
    th_opencl *self = calloc(1, sizeof *self);
    if (self == NULL)
        return th_fail_host_memory();
    tally_status status = queue != NULL ? join_context(self, queue) : create_context(self, index);
    if (status == TALLY_OK)
        status = fill_table(self, backend);
    if (status != TALLY_OK)
        close_device(self);
    return status;
}

tally_status th_opencl_backend(const void *unused, uint32_t index, tally_backend *backend) {
    (void)unused;
    return open_device(NULL, index, backend);
}

tally_status th_opencl_backend_on(tally_stream queue, tally_backend *backend) {
    return queue != NULL ? open_device(queue, 0, backend) : th_fail_null("queue");
}

tally_stream th_opencl_default_queue(const tally_backend *backend) {
    return backend->allocate == allocate ? ((th_opencl *)backend->context)->default_queue : NULL;
}
