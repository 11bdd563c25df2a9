/* libnvidia-ml.so.1, over the driver: what PyTorch asks of it, and what scripts commonly print. */
#include "dry_run/driver/nvml.h"
#include "dry_run/driver/attributes.h"
#include "dry_run/driver/driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NVML(name, ...) TH_DRY_DEFINE(int, name, __VA_ARGS__)
/* A card that lacks a sensor or a link answers the same, so callers expect it. */
#define LACKS(name)                                                                                \
    NVML(name, void) {                                                                             \
        return TH_NVML_ERROR_NOT_SUPPORTED;                                                        \
    }

static int put_text(char *buffer, unsigned size, const char *text) {
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? 0
                                                               : TH_NVML_ERROR_INSUFFICIENT_SIZE;
}

TH_DRY_SUCCEEDS(nvmlInit)
TH_DRY_SUCCEEDS(nvmlInit_v2)
TH_DRY_SUCCEEDS(nvmlInitWithFlags)
TH_DRY_SUCCEEDS(nvmlShutdown)

TH_DRY_DEFINE(const char *, nvmlErrorString, int code) {
    return code == 0                             ? "Success"
           : code == TH_NVML_ERROR_NOT_SUPPORTED ? "Not Supported"
                                                 : "Invalid Argument";
}

NVML(nvmlSystemGetCudaDriverVersion_v2, int *version) {
    return cuDriverGetVersion(version);
}

NVML(nvmlSystemGetCudaDriverVersion, int *version) {
    return cuDriverGetVersion(version);
}

/* The first release of the driver for CUDA 13.0. */
NVML(nvmlSystemGetDriverVersion, char *version, unsigned size) {
    return put_text(version, size, "580.65.06");
}

/* NVML counts hidden cards too, and PyTorch takes a number beyond its count for no card. So a
 * script that chooses card 3 finds four, which are all the one. */
static unsigned card_count(void) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    const long first = visible != NULL ? strtol(visible, NULL, 10) : 0;
    return first > 0 && first < UINT8_MAX ? (unsigned)first + 1 : 1;
}

NVML(nvmlDeviceGetCount_v2, unsigned *count) {
    *count = card_count();
    return 0;
}

NVML(nvmlDeviceGetHandleByIndex_v2, unsigned index, void **device) {
    *device = &th_standin;
    return index < card_count() ? 0 : TH_NVML_ERROR_INVALID_ARGUMENT;
}

NVML(nvmlDeviceGetHandleByPciBusId_v2, const char *bus, void **device) {
    (void)bus;
    return nvmlDeviceGetHandleByIndex_v2(0, device);
}

NVML(nvmlDeviceGetHandleByUUID, const char *uuid, void **device) {
    (void)uuid;
    return nvmlDeviceGetHandleByIndex_v2(0, device);
}

NVML(nvmlDeviceGetName, void *device, char *name, unsigned size) {
    (void)device;
    char whole[256];
    (void)cuDeviceGetName(whole, sizeof whole, 0);
    return put_text(name, size, whole);
}

NVML(nvmlDeviceGetUUID, void *device, char *text, unsigned size) {
    (void)device;
    th_cu_uuid uuid;
    (void)cuDeviceGetUuid_v2(&uuid, 0);
    char whole[48] = "GPU", *end = whole + 3;
    for (int i = 0; i < 16; i++)
        end += snprintf(end, 4, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x",
                        uuid.bytes[i]);
    return put_text(text, size, whole);
}

NVML(nvmlDeviceGetCudaComputeCapability, void *device, int *major, int *minor) {
    (void)device;
    (void)cuDeviceGetAttribute(major, TH_GPU_COMPUTE_CAPABILITY_MAJOR, 0);
    return cuDeviceGetAttribute(minor, TH_GPU_COMPUTE_CAPABILITY_MINOR, 0);
}

NVML(nvmlDeviceGetMemoryInfo, void *device, th_nvml_memory *memory) {
    (void)device;
    size_t free_bytes = 0, total = 0;
    (void)cuMemGetInfo_v2(&free_bytes, &total);
    *memory = (th_nvml_memory){.total = total, .free = free_bytes, .used = total - free_bytes};
    return 0;
}

NVML(nvmlDeviceGetMemoryInfo_v2, void *device, th_nvml_memory_v2 *memory) {
    th_nvml_memory plain;
    (void)nvmlDeviceGetMemoryInfo(device, &plain);
    *memory = (th_nvml_memory_v2){memory->version, plain.total, 0, plain.free, plain.used};
    return 0;
}

NVML(nvmlDeviceGetComputeRunningProcesses, void *device, unsigned *count,
     th_nvml_process *processes) {
    (void)device;
    const bool has_space = *count > 0;
    *count = 1;
    if (!has_space)
        return TH_NVML_ERROR_INSUFFICIENT_SIZE;
    *processes = (th_nvml_process){(unsigned)getpid(), th_standin.bytes.current};
    return 0;
}

NVML(nvmlDeviceGetComputeRunningProcesses_v3, void *device, unsigned *count,
     th_nvml_process_v2 *processes) {
    th_nvml_process first;
    const int code = nvmlDeviceGetComputeRunningProcesses(device, count, &first);
    if (code == 0)
        *processes = (th_nvml_process_v2){first, UINT32_MAX, UINT32_MAX};
    return code;
}

/* The struct starts with its size, under its version. Zeros say that there is no fabric. */
NVML(nvmlDeviceGetGpuFabricInfoV, void *device, unsigned *versioned) {
    (void)device;
    const size_t size = *versioned & 0xffffff;
    if (size < sizeof *versioned)
        return TH_NVML_ERROR_INVALID_ARGUMENT;
    memset(versioned + 1, 0, size - sizeof *versioned);
    return 0;
}

/* No kernel ever runs. */
NVML(nvmlDeviceGetUtilizationRates, void *device, unsigned rates[2]) {
    (void)device;
    rates[0] = rates[1] = 0;
    return 0;
}

LACKS(nvmlDeviceGetClockInfo)
LACKS(nvmlDeviceGetMaxClockInfo)
LACKS(nvmlDeviceGetNvLinkRemoteDeviceType)
LACKS(nvmlDeviceGetNvLinkRemotePciInfo_v2)
LACKS(nvmlDeviceGetPowerUsage)
LACKS(nvmlDeviceGetTemperature)
