// RMM's pool over cudaMalloc. It starts empty and has no limit.
#include "../harness/subject.h"

#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>

// The pool is all in headers. These few helpers are in librmm.so, where they would reach a private
// copy of the real CUDA runtime instead of the stand-in.
rmm::cuda_device_id rmm::get_current_cuda_device() {
    return cuda_device_id{0};
}

void rmm::cuda_stream_view::synchronize() const {
    cudaStreamSynchronize(value());
}

namespace {
using pool_type = rmm::mr::pool_memory_resource<rmm::mr::cuda_memory_resource>;
pool_type *pool;
} // namespace

void subject_open() {
    static rmm::mr::cuda_memory_resource upstream;
    pool = new pool_type{&upstream, 0};
}

void *subject_alloc(uint64_t size, void *stream) {
    try {
        return pool->allocate(static_cast<cudaStream_t>(stream), size);
    } catch (const rmm::out_of_memory &) {
        bench_out_of_memory();
    }
}

void subject_free(void *block, uint64_t size, void *stream) {
    pool->deallocate(static_cast<cudaStream_t>(stream), block, size);
}
