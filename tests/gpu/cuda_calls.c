/* The calls that a pool makes to CUDA's driver, for driver_calls.c to time. */
#include "backend/cuda/api.h"
#include "driver_calls.h"
#include "parts.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define POINTER(name, ...) th_cu_result (*name)(__VA_ARGS__);
static struct { TH_CUDA_FUNCTIONS(POINTER) } cu;

void require_driver_success(int code, const char *call) {
    if (code != 0) {
        const char *name = NULL;
        (void)cu.cuGetErrorName((th_cu_result)code, &name);
        exit(conclude(call, name != NULL ? name : "an unknown error"));
    }
}

static void find(void *library, const char *name, void *function) {
    void *address = library != NULL ? dlsym(library, name) : NULL;
    if (address == NULL)
        exit(conclude(name, "libcuda.so.1 does not have it"));
    memcpy(function, &address, sizeof address);
}

void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
#define FIND(name, ...) find(library, #name, &cu.name);
    TH_CUDA_FUNCTIONS(FIND)
}

#define SAMPLE(function, ...) SAMPLE_AS(#function, cu.function(__VA_ARGS__))
#define UNTIMED(function, ...) require_driver_success((int)cu.function(__VA_ARGS__), #function)

static bool card_has(th_cu_attribute attribute) {
    int value = 0;
    return cu.cuDeviceGetAttribute(&value, attribute, 0) == 0 && value != 0;
}

/* The kind that the CUDA backend asks for, since it may cost more than a private one. */
static th_cu_properties kind_of_extent(void) {
    th_cu_properties kind = {.type = TH_CU_MEM_ALLOCATION_TYPE_PINNED,
                             .location.type = TH_CU_MEM_LOCATION_TYPE_DEVICE};
    kind.is_rdma_capable = card_has(TH_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    if (card_has(TH_CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        kind.requested_handle_types = TH_CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    return kind;
}

void sample_an_extent(size_t size) {
    const th_cu_properties kind = kind_of_extent();
    const th_cu_access access = {kind.location, TH_CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    th_cu_address first = 0;
    th_cu_extent extent = 0;
    SAMPLE(cuMemAddressReserve, &first, 2 * size, 0, 0, 0);
    const th_cu_address second = first + size;
    SAMPLE(cuMemCreate, &extent, size, &kind, 0);
    SAMPLE(cuMemMap, first, size, 0, extent, 0);
    SAMPLE(cuMemSetAccess, first, size, &access, 1);
    SAMPLE_AS("cuMemMap, second address", cu.cuMemMap(second, size, 0, extent, 0));
    SAMPLE_AS("cuMemSetAccess, second address", cu.cuMemSetAccess(second, size, &access, 1));
    SAMPLE_AS("cuMemUnmap, second address", cu.cuMemUnmap(second, size));
    SAMPLE(cuMemUnmap, first, size);
    SAMPLE(cuMemRelease, extent);
    SAMPLE(cuMemAddressFree, first, 2 * size);
}

void sample_a_segment(size_t size) {
    th_cu_address address = 0;
    size_t free_bytes = 0, total_bytes = 0;
    SAMPLE_AS("cuMemAlloc", cu.cuMemAlloc_v2(&address, size));
    SAMPLE_AS("cuMemGetInfo", cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
    SAMPLE_AS("cuMemFree", cu.cuMemFree_v2(address));
}

void sample_an_event(void *busy_stream, void *other_stream) {
    th_cu_event event = NULL;
    SAMPLE(cuEventCreate, &event, TH_CU_EVENT_DISABLE_TIMING);
    SAMPLE(cuEventRecord, event, busy_stream);
    SAMPLE(cuStreamWaitEvent, other_stream, event, 0);
    UNTIMED(cuEventSynchronize, event);
    SAMPLE(cuEventQuery, event);
    SAMPLE_AS("cuEventDestroy", cu.cuEventDestroy_v2(event));
}

const char a_wait[] = "control: cuStreamSynchronize";

void sample_a_wait(void *busy_stream) {
    SAMPLE_AS(a_wait, cu.cuStreamSynchronize(busy_stream));
}
