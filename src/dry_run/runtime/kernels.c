/* Launches. A kernel's address on the host serves as its handle in the driver. */
#include "dry_run/runtime/modules.h"
#include "dry_run/runtime/runtime.h"

static th_cu_function handle_of(const void *kernel) {
    return (th_cu_function)(uintptr_t)kernel;
}

TH_RUNTIME(cudaLaunchKernel, const void *kernel, th_dim3 grid, th_dim3 block, void **arguments,
           size_t shared_bytes, th_cu_stream stream) {
    return TH_ON_DEVICE(cuLaunchKernel(handle_of(kernel), grid.x, grid.y, grid.z, block.x, block.y,
                                       block.z, (unsigned)shared_bytes, stream, arguments, NULL));
}

TH_RUNTIME(cudaLaunchCooperativeKernel, const void *kernel, th_dim3 grid, th_dim3 block,
           void **arguments, size_t shared_bytes, th_cu_stream stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

TH_RUNTIME(cudaLaunchKernelExC, const th_launch *launch, const void *kernel, void **arguments) {
    return cudaLaunchKernel(kernel, launch->grid, launch->block, arguments, launch->shared_bytes,
                            launch->stream);
}

TH_RUNTIME(cudaFuncGetAttributes, th_kernel_attributes *found, const void *kernel) {
    *found = (th_kernel_attributes){0};
    const struct {
        th_cu_function_attribute attribute;
        int *value;
    } asked[] = {
        {TH_CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &found->max_threads},
        {TH_CU_FUNC_ATTRIBUTE_NUM_REGS, &found->registers},
        {TH_CU_FUNC_ATTRIBUTE_BINARY_VERSION, &found->binary_version},
        {TH_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, &found->max_dynamic_shared_bytes},
    };
    int code = th_runtime_enter();
    for (size_t i = 0; i < sizeof asked / sizeof *asked && code == 0; i++)
        code = cuFuncGetAttribute(asked[i].value, asked[i].attribute, handle_of(kernel));
    if (code != 0)
        return th_runtime_result(code);
    found->ptx_version = found->binary_version =
        th_runtime_built_for(kernel, found->binary_version);
    return th_runtime_result(found->ptx_version != 0 ? 0 : TH_CUDA_ERROR_NO_BINARY_FOR_GPU);
}

TH_RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, const void *kernel,
           int threads, size_t shared_bytes) {
    return TH_ON_DEVICE(cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, handle_of(kernel),
                                                                    threads, shared_bytes));
}

TH_RUNTIME(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int *blocks, const void *kernel,
           int threads, size_t shared_bytes, unsigned flags) {
    (void)flags;
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

/* A library serves as a module. The arguments that follow are options, for a compiler that does not
 * run. */
TH_DRY_DEFINE(int, cudaLibraryLoadData, th_cu_module *library, const void *code) {
    return TH_ON_DEVICE(cuModuleLoadData(library, code));
}

TH_RUNTIME(cudaLibraryGetKernel, th_cu_function *kernel, th_cu_module library, const char *name) {
    return TH_ON_DEVICE(cuModuleGetFunction(kernel, library, name));
}

TH_DRY_SUCCEEDS(cudaLibraryUnload)
TH_DRY_SUCCEEDS(cudaKernelSetAttributeForDevice)
TH_DRY_SUCCEEDS(cudaFuncSetAttribute)
TH_DRY_SUCCEEDS(cudaFuncSetCacheConfig)

/* ---- What nvcc makes of <<< >>> ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): these are NVIDIA's names
 */
static _Thread_local th_launch pushed;

TH_DRY_DEFINE(unsigned, __cudaPushCallConfiguration, th_dim3 grid, th_dim3 block,
              size_t shared_bytes, th_cu_stream stream) {
    pushed = (th_launch){grid, block, shared_bytes, stream};
    return 0;
}

TH_DRY_DEFINE(int, __cudaPopCallConfiguration, th_dim3 *grid, th_dim3 *block, size_t *shared_bytes,
              th_cu_stream *stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared_bytes = pushed.shared_bytes;
    *stream = pushed.stream;
    return 0;
}

TH_DRY_DEFINE(int, __cudaGetKernel, const void **handle, const void *kernel) {
    *handle = kernel;
    return 0;
}

TH_DRY_DEFINE(int, __cudaLaunchKernel, const void *kernel, th_dim3 grid, th_dim3 block,
              void **arguments, size_t shared_bytes, th_cu_stream stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
