// UMF's disjoint pool over its CUDA provider, set to cache everything. It knows no streams.
#include "../../src/dry_run/driver/standin.h"
#include "../harness/subject.h"

#include <string>
#include <umf/pools/pool_disjoint.h>
#include <umf/providers/provider_cuda.h>

namespace {
umf_memory_pool_handle_t pool;

void require(umf_result_t result) {
    if (result != UMF_RESULT_SUCCESS)
        bench_die(("UMF failed with result " + std::to_string(result)).c_str());
}

umf_memory_provider_handle_t make_provider() {
    umf_cuda_memory_provider_params_handle_t options = nullptr;
    require(umfCUDAMemoryProviderParamsCreate(&options));
    require(umfCUDAMemoryProviderParamsSetMemoryType(options, UMF_MEMORY_TYPE_DEVICE));
    umf_memory_provider_handle_t provider = nullptr;
    require(umfMemoryProviderCreate(umfCUDAMemoryProviderOps(), options, &provider));
    return provider;
}
} // namespace

void subject_open() {
    umf_disjoint_pool_params_handle_t options = nullptr;
    require(umfDisjointPoolParamsCreate(&options));
    require(umfDisjointPoolParamsSetMinBucketSize(options, 512));
    require(umfDisjointPoolParamsSetSlabMinSize(options, TH_STANDIN_PAGE));
    require(umfDisjointPoolParamsSetMaxPoolableSize(options, th_standin.capacity));
    require(umfDisjointPoolParamsSetCapacity(options, SIZE_MAX));
    require(umfPoolCreate(umfDisjointPoolOps(), make_provider(), options, 0, &pool));
}

void *subject_alloc(uint64_t size, void * /*stream*/) {
    void *block = umfPoolMalloc(pool, size);
    if (block == nullptr)
        bench_out_of_memory();
    return block;
}

void subject_free(void *block, uint64_t /*size*/, void * /*stream*/) {
    require(umfPoolFree(pool, block));
}
