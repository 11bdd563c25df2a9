/* The current device, its properties, and errors. */
#include "dry_run/driver/attributes.h"
#include "dry_run/runtime/device_fields.h"
#include "dry_run/runtime/runtime.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum { MAX_DEVICES = 64 };

/* An allocator asks for the device on every call, so this is the cheapest kind of variable. */
static _Thread_local __attribute__((tls_model("initial-exec"))) struct {
    int device, last_error;
} thread;
static _Atomic(th_cu_context) contexts[MAX_DEVICES];

int th_runtime_result(int code) {
    if (code != 0 && code != TH_CUDA_ERROR_NOT_READY)
        thread.last_error = code;
    return code;
}

static int check(int device) {
    int count = 0, code = cuInit(0);
    code = code != 0 ? code : cuDeviceGetCount(&count);
    const bool exists = device >= 0 && device < count && device < MAX_DEVICES;
    return code != 0 || exists ? code : TH_CUDA_ERROR_INVALID_DEVICE;
}

int th_runtime_context(int device, th_cu_context *context) {
    *context = device >= 0 && device < MAX_DEVICES ? contexts[device] : NULL;
    if (*context != NULL)
        return 0;
    int code = check(device);
    code = code != 0 ? code : cuDevicePrimaryCtxRetain(context, device);
    if (code == 0)
        contexts[device] = *context;
    return code;
}

int th_runtime_enter(void) {
    th_cu_context context = NULL;
    const int code = th_runtime_context(thread.device, &context);
    return code != 0 ? code : cuCtxSetCurrent(context);
}

TH_RUNTIME(cudaPeekAtLastError, void) {
    return thread.last_error;
}

TH_RUNTIME(cudaGetLastError, void) {
    const int error = thread.last_error;
    thread.last_error = 0;
    return error;
}

TH_DRY_DEFINE(const char *, cudaGetErrorString, int error) {
    const char *text = NULL;
    return cuGetErrorString(error, &text) == 0 ? text : "unrecognized error code";
}

/* The driver's name for the same number. */
TH_DRY_DEFINE(const char *, cudaGetErrorName, int error) {
    const char *name = NULL;
    return cuGetErrorName(error, &name) == 0 ? name : "unrecognized error code";
}

TH_RUNTIME(cudaDriverGetVersion, int *version) {
    return th_runtime_result(cuDriverGetVersion(version));
}

TH_RUNTIME_12(cudaRuntimeGetVersion, int *version) {
    *version = 12080;
    return 0;
}

TH_RUNTIME_13(cudaRuntimeGetVersion, int *version) {
    *version = 13000;
    return 0;
}

TH_RUNTIME(cudaGetDriverEntryPointByVersion, const char *name, void **function, unsigned version,
           unsigned long long flags, th_cu_lookup_result *result) {
    return th_runtime_result(cuGetProcAddress_v2(name, function, (int)version, flags, result));
}

TH_RUNTIME(cudaGetDriverEntryPoint, const char *name, void **function, unsigned long long flags,
           th_cu_lookup_result *result) {
    return cudaGetDriverEntryPointByVersion(name, function, 12000, flags, result);
}

TH_RUNTIME(cudaGetDeviceCount, int *count) {
    *count = 0;
    const int code = cuInit(0);
    return th_runtime_result(code != 0 ? code : cuDeviceGetCount(count));
}

TH_RUNTIME(cudaGetDevice, int *device) {
    *device = thread.device;
    return 0;
}

TH_RUNTIME(cudaSetDevice, int device) {
    th_cu_context context = NULL;
    const int code = th_runtime_context(device, &context);
    if (code == 0)
        thread.device = device;
    return th_runtime_result(code != 0 ? code : cuCtxSetCurrent(context));
}

TH_RUNTIME(cudaDeviceGetAttribute, int *value, th_cu_attribute attribute, int device) {
    const int code = check(device);
    return th_runtime_result(code != 0 ? code : cuDeviceGetAttribute(value, attribute, device));
}

static int describe(void *properties, int device, bool is_13) {
#define FIELD(name, attribute, size, in_12, in_13) {TH_GPU_##attribute, size, {in_12, in_13}},
    static const struct {
        int attribute;
        size_t size, offsets[2];
    } fields[] = {TH_DEVICE_FIELDS(FIELD) TH_DEVICE_FIELDS_ONLY_IN_12(FIELD)};
    memset(properties, 0, is_13 ? TH_DEVICE_PROPERTIES_SIZE_13 : TH_DEVICE_PROPERTIES_SIZE_12);
    th_device_identity *identity = properties;
    int code = check(device);
    code = code != 0 ? code : cuDeviceGetName(identity->name, sizeof identity->name, device);
    code = code != 0 ? code : cuDeviceGetUuid_v2(&identity->uuid, device);
    code = code != 0 ? code : cuDeviceTotalMem_v2(&identity->total_bytes, device);
    for (size_t i = 0; i < sizeof fields / sizeof *fields && code == 0; i++) {
        int narrow = 0;
        code = cuDeviceGetAttribute(&narrow, fields[i].attribute, device);
        const size_t wide = (size_t)narrow, offset = fields[i].offsets[is_13];
        const void *value = fields[i].size == sizeof wide ? (const void *)&wide : &narrow;
        if (offset != 0)
            memcpy((char *)properties + offset, value, fields[i].size);
    }
    return th_runtime_result(code);
}

TH_RUNTIME(cudaGetDeviceProperties_v2, void *properties, int device) {
    return describe(properties, device, false);
}

TH_RUNTIME_13(cudaGetDeviceProperties, void *properties, int device) {
    return describe(properties, device, true);
}

TH_RUNTIME(cudaDeviceGetPCIBusId, char *text, int size, int device) {
    int bus = 0;
    const int code = cudaDeviceGetAttribute(&bus, TH_GPU_PCI_BUS_ID, device);
    (void)snprintf(text, (size_t)size, "0000:%02X:00.0", (unsigned)bus);
    return code;
}

TH_RUNTIME(cudaDeviceGetLimit, size_t *value, th_cu_limit limit) {
    return TH_ON_DEVICE(cuCtxGetLimit(value, limit));
}

TH_RUNTIME(cudaDeviceSetLimit, th_cu_limit limit, size_t value) {
    return TH_ON_DEVICE(cuCtxSetLimit(limit, value));
}

TH_RUNTIME(cudaDeviceCanAccessPeer, int *can_access, int device, int peer) {
    const int code = check(device);
    return th_runtime_result(code != 0 ? code : cuDeviceCanAccessPeer(can_access, device, peer));
}

TH_RUNTIME(cudaDeviceEnablePeerAccess, int peer, unsigned flags) {
    th_cu_context context = NULL;
    const int code = th_runtime_context(peer, &context);
    return TH_ON_DEVICE(code != 0 ? code : cuCtxEnablePeerAccess(context, flags));
}
