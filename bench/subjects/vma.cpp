// VMA's virtual allocator behind a mutex. It places offsets in one block as large as the device,
// so it has no driver, no streams, and no lookup: a free is given the handle, not the address.
#include "../../src/dry_run/driver/standin.h"
#include "../harness/subject.h"

#define VMA_IMPLEMENTATION
#define VMA_STATIC_VULKAN_FUNCTIONS 0
#define VMA_DYNAMIC_VULKAN_FUNCTIONS 0
#include <mutex>
#include <vk_mem_alloc.h>

namespace {
VmaVirtualBlock heap;
std::mutex lock;
} // namespace

void subject_open() {
    VmaVirtualBlockCreateInfo options{};
    options.size = th_standin.capacity;
    if (vmaCreateVirtualBlock(&options, &heap) != VK_SUCCESS)
        bench_die("VMA cannot make its block");
}

void *subject_alloc(uint64_t size, void * /*stream*/) {
    // Rounding aligns every offset, and spares VMA the padding blocks of its own alignment.
    VmaVirtualAllocationCreateInfo request{};
    request.size = (size + 511) / 512 * 512;
    VmaVirtualAllocation block = nullptr;
    VkDeviceSize offset = 0;
    const std::lock_guard<std::mutex> held(lock);
    if (vmaVirtualAllocate(heap, &request, &block, &offset) != VK_SUCCESS)
        bench_out_of_memory();
    return block;
}

void subject_free(void *block, uint64_t /*size*/, void * /*stream*/) {
    const std::lock_guard<std::mutex> held(lock);
    vmaVirtualFree(heap, static_cast<VmaVirtualAllocation>(block));
}
