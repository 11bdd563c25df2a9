/* The driver's one device and its one context, which is always current. */
#include "api.h"

#include <dlfcn.h>
#include <string.h>

int cuDeviceGetCount(int *count) {
    *count = 1;
    return 0;
}

int cuDeviceGet(int *device, int index) {
    *device = index;
    return 0;
}

int cuCtxGetDevice(int *device) {
    return cuDeviceGet(device, 0);
}

int cuDeviceGetAttribute(int *value, th_cu_attribute attribute, int device) {
    (void)device;
    *value = attribute == TH_CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED &&
             !standin.lacks_virtual_memory;
    return 0;
}

int cuDeviceGetUuid_v2(th_cu_uuid *uuid, int device) {
    (void)device;
    memcpy(uuid->bytes, "bench stand-in 0", sizeof uuid->bytes);
    return 0;
}

int cuCtxGetCurrent(th_cu_context *context) {
    *context = &standin;
    return 0;
}

int cuStreamGetCtx(th_cu_stream stream, th_cu_context *context) {
    (void)stream;
    return cuCtxGetCurrent(context);
}

int cuDevicePrimaryCtxRetain(th_cu_context *context, int device) {
    (void)device;
    return cuCtxGetCurrent(context);
}

int cuGetErrorName(th_cu_result code, const char **name) {
    *name = code == STANDIN_OUT_OF_MEMORY ? "out of memory" : "not served by the stand-in driver";
    return 0;
}

int cuGetErrorString(th_cu_result code, const char **text) {
    return cuGetErrorName(code, text);
}

static int not_supported(void) {
    return STANDIN_NOT_SUPPORTED;
}

void *standin_entry_point(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    return function != NULL ? function : (void *)(uintptr_t)not_supported;
}
