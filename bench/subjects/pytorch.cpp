// PyTorch's caching allocator, from its own libc10_cuda. The environment chooses the mode.
// The raw calls are its cheapest way in: a tensor's allocation also looks up the current stream.
#include "../harness/subject.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <cstdlib>
#if __has_include(<c10/cuda/PeerToPeerAccess.h>)
#include <c10/cuda/PeerToPeerAccess.h>
#define HAS_PEER_ACCESS_CACHE
#endif

namespace {
c10::cuda::CUDACachingAllocator::CUDAAllocator *allocator;
}

void subject_open() {
    // Otherwise it asks NVML which handles other processes could share.
    setenv("TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC", "0", 1);
#ifdef HAS_PEER_ACCESS_CACHE
    c10::cuda::detail::init_p2p_access_cache(1);
#endif
    allocator = c10::cuda::CUDACachingAllocator::get();
    allocator->init(1);
}

void *subject_alloc(uint64_t size, void *stream) {
    try {
        return allocator->raw_alloc_with_stream(size, static_cast<cudaStream_t>(stream));
    } catch (const c10::OutOfMemoryError &) {
        bench_out_of_memory();
    }
}

void subject_free(void *block, uint64_t /*size*/, void * /*stream*/) {
    allocator->raw_delete(block);
}
