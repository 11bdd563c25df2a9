/* Modules and kernels. No code is read, so every kernel is the same light one, which does nothing.
 */
#include "dry_run/driver/driver.h"
#include "dry_run/driver/properties.h"

#include <string.h>

static char any_code;

int cuModuleLoadData(th_cu_module *module, const void *image) {
    *module = &any_code;
    return image != NULL ? 0 : TH_CUDA_ERROR_INVALID_VALUE;
}

int cuModuleLoad(th_cu_module *module, const char *path) {
    return cuModuleLoadData(module, path);
}

int cuModuleGetFunction(th_cu_function *function, th_cu_module module, const char *name) {
    (void)name;
    *function = module;
    return 0;
}

int cuFuncGetAttribute(int *value, th_cu_function_attribute attribute, th_cu_function function) {
    (void)function;
    *value = th_gpu_kernel_attribute(th_standin.card, attribute);
    return 0;
}

int cuKernelGetAttribute(int *value, th_cu_function_attribute attribute, th_cu_kernel kernel,
                         int device) {
    (void)device;
    return cuFuncGetAttribute(value, attribute, kernel);
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, th_cu_function function, int threads,
                                                size_t shared_bytes) {
    (void)function;
    *blocks = th_gpu_resident_blocks(th_standin.card, threads, shared_bytes);
    return 0;
}

/* A cluster's size is not read, so this counts clusters of the largest portable one. */
int cuOccupancyMaxActiveClusters(int *clusters, th_cu_function function,
                                 const th_cu_launch *launch) {
    (void)function, (void)launch;
    enum { CLUSTER_SIZE = 8 };
    *clusters = th_standin.card->multiprocessors / CLUSTER_SIZE;
    return 0;
}

int cuLaunchCooperativeKernel(th_cu_function function, unsigned grid_x, unsigned grid_y,
                              unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
                              unsigned shared_bytes, th_cu_stream stream, void **arguments) {
    return cuLaunchKernel(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes,
                          stream, arguments, NULL);
}

int cuLaunchKernel(th_cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   th_cu_stream stream, void **arguments, void **extra) {
    const th_cu_launch launch = {.grid = {grid_x, grid_y, grid_z},
                                 .block = {block_x, block_y, block_z},
                                 .shared_bytes = shared_bytes,
                                 .stream = stream};
    return cuLaunchKernelEx(&launch, function, arguments, extra);
}

int cuLaunchKernelEx(const th_cu_launch *launch, th_cu_function function, void **arguments,
                     void **extra) {
    (void)function, (void)arguments, (void)extra;
    return th_standin_submit(launch->stream, (th_standin_work){0});
}

/* Only a kernel reads a tensor map. The arguments that follow are inputs. */
TH_DRY_DEFINE(int, cuTensorMapEncodeTiled, void *map) {
    memset(map, 0, TH_CU_TENSOR_MAP_NUM_QWORDS * sizeof(uint64_t));
    return 0;
}

TH_DRY_DEFINE(int, cuTensorMapEncodeIm2col, void *map) {
    return cuTensorMapEncodeTiled(map);
}

TH_DRY_SUCCEEDS(cuFuncSetAttribute)
TH_DRY_SUCCEEDS(cuFuncSetCacheConfig)
TH_DRY_SUCCEEDS(cuModuleUnload)
