// Allocates and frees on PyTorch's CUDA allocator, with no Python between the calls.
#include <c10/cuda/CUDACachingAllocator.h>

#include <array>

// Half of the blocks are large, whose sizes cost the observer a search.
extern "C" __attribute__((visibility("default"))) void run_pairs(int count) {
    auto *allocator = c10::cuda::CUDACachingAllocator::get();
    std::array<void *, 256> live{};
    for (size_t i = 0; i < static_cast<size_t>(count); i++) {
        void *&slot = live[i * 37 % live.size()];
        allocator->raw_delete(slot);
        slot = allocator->raw_alloc((i % 2 == 0 ? size_t{1} << 20 : 0) + (i % 61 + 1) * 4096);
    }
    for (void *block : live)
        allocator->raw_delete(block);
}
