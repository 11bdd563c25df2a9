/* The card's memory: four types, and limits that are within reach and are enforced. */
#include "card.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MIB (UINT64_C(1) << 20)
#define LARGEST_ALLOCATION (64 * MIB)
#define LARGEST_BUFFER (96 * MIB)
#define SPARSE_ADDRESSES (1024 * MIB)
#define SPARSE_PAGE (UINT64_C(64) << 10)
enum { MOST_ALLOCATIONS = 160, MOST_SPARSE_BUFFERS = 512 };
enum { SYSTEM, LOCAL, VISIBLE, WINDOW, TYPE_COUNT };

static _Atomic int allocations, calls_until_failure;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    VkBuffer handle;
    uint64_t size;
} sparse_buffers[MOST_SPARSE_BUFFERS];

bool card_has(const char *trait) {
    const char *traits = getenv("TRAITS");
    return traits != NULL && strstr(traits, trait) != NULL;
}

void card_require(bool holds, const char *rule) {
    if (!holds) {
        fprintf(stderr, "card: a rule was broken: %s\n", rule);
        abort();
    }
}

int card_fail_call(int nth) {
    return atomic_exchange(&calls_until_failure, nth);
}

bool card_fails_now(void) {
    return calls_until_failure > 0 && --calls_until_failure == 0;
}

void vkGetPhysicalDeviceFeatures(VkPhysicalDevice physicalDevice,
                                 VkPhysicalDeviceFeatures *pFeatures) {
    NEXT(vkGetPhysicalDeviceFeatures)(physicalDevice, pFeatures);
    pFeatures->sparseResidencyBuffer &= !card_has("no-residency");
    pFeatures->sparseResidencyAliased &= !card_has("no-aliasing");
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice physicalDevice,
                                    VkPhysicalDeviceProperties2 *pProperties) {
    NEXT(vkGetPhysicalDeviceProperties2)(physicalDevice, pProperties);
    pProperties->properties.limits.maxMemoryAllocationCount = MOST_ALLOCATIONS;
    pProperties->properties.limits.sparseAddressSpaceSize = SPARSE_ADDRESSES;
    for (VkBaseOutStructure *part = pProperties->pNext; part != NULL; part = part->pNext) {
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)
            ((VkPhysicalDeviceVulkan11Properties *)part)->maxMemoryAllocationSize =
                LARGEST_ALLOCATION;
        if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES)
            ((VkPhysicalDeviceVulkan13Properties *)part)->maxBufferSize = LARGEST_BUFFER;
    }
}

void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice physicalDevice,
                                         VkPhysicalDeviceMemoryProperties *pMemoryProperties) {
    (void)physicalDevice;
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    const VkMemoryPropertyFlags visible =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    *pMemoryProperties = (VkPhysicalDeviceMemoryProperties){
        .memoryTypeCount = TYPE_COUNT,
        .memoryTypes = {[SYSTEM] = {0, 1},
                        [LOCAL] = {local, 0},
                        [VISIBLE] = {visible, 1},
                        [WINDOW] = {local | visible, 2}},
        .memoryHeapCount = 3,
        .memoryHeaps = {{512 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT},
                        {4096 * MIB, 0},
                        {16 * MIB, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

void vkGetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                   VkMemoryRequirements *pMemoryRequirements) {
    NEXT(vkGetBufferMemoryRequirements)(device, buffer, pMemoryRequirements);
    pMemoryRequirements->memoryTypeBits = (1 << TYPE_COUNT) - 1;
}

void vkGetDeviceBufferMemoryRequirements(VkDevice device,
                                         const VkDeviceBufferMemoryRequirements *pInfo,
                                         VkMemoryRequirements2 *pMemoryRequirements) {
    NEXT(vkGetDeviceBufferMemoryRequirements)(device, pInfo, pMemoryRequirements);
    pMemoryRequirements->memoryRequirements.memoryTypeBits = (1 << TYPE_COUNT) - 1;
    if (pInfo->pCreateInfo->flags & VK_BUFFER_CREATE_SPARSE_BINDING_BIT)
        pMemoryRequirements->memoryRequirements.alignment = SPARSE_PAGE;
}

/* Only the example's blocks have device addresses, and only its staging buffer is mapped. */
VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *pAllocateInfo,
                          const VkAllocationCallbacks *pAllocator, VkDeviceMemory *pMemory) {
    VkMemoryAllocateInfo info = *pAllocateInfo;
    card_require(info.memoryTypeIndex == (info.pNext != NULL ? LOCAL : VISIBLE), "memory type");
    card_require(info.allocationSize <= LARGEST_ALLOCATION, "maxMemoryAllocationSize");
    if (card_fails_now())
        return VK_ERROR_OUT_OF_DEVICE_MEMORY;
    card_require(++allocations <= MOST_ALLOCATIONS, "maxMemoryAllocationCount");
    info.memoryTypeIndex = 0;
    return NEXT(vkAllocateMemory)(device, &info, pAllocator, pMemory);
}

void vkFreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *pAllocator) {
    allocations -= memory != VK_NULL_HANDLE;
    NEXT(vkFreeMemory)(device, memory, pAllocator);
}

static void replace_sparse_buffer(VkBuffer former, VkBuffer handle, uint64_t size) {
    pthread_mutex_lock(&lock);
    uint64_t total = 0;
    bool is_done = false;
    for (size_t i = 0; i < MOST_SPARSE_BUFFERS; i++) {
        if (!is_done && sparse_buffers[i].handle == former) {
            sparse_buffers[i].handle = handle;
            sparse_buffers[i].size = size;
            is_done = true;
        }
        total += sparse_buffers[i].size;
    }
    card_require(total <= SPARSE_ADDRESSES, "sparseAddressSpaceSize");
    pthread_mutex_unlock(&lock);
}

VkResult vkCreateBuffer(VkDevice device, const VkBufferCreateInfo *pCreateInfo,
                        const VkAllocationCallbacks *pAllocator, VkBuffer *pBuffer) {
    card_require(pCreateInfo->size <= LARGEST_BUFFER, "maxBufferSize");
    const VkResult result = card_fails_now()
                                ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                                : NEXT(vkCreateBuffer)(device, pCreateInfo, pAllocator, pBuffer);
    if (result == VK_SUCCESS && (pCreateInfo->flags & VK_BUFFER_CREATE_SPARSE_BINDING_BIT))
        replace_sparse_buffer(VK_NULL_HANDLE, *pBuffer, pCreateInfo->size);
    return result;
}

void vkDestroyBuffer(VkDevice device, VkBuffer buffer, const VkAllocationCallbacks *pAllocator) {
    replace_sparse_buffer(buffer, VK_NULL_HANDLE, 0);
    if (!card_has("leaks-buffers"))
        NEXT(vkDestroyBuffer)(device, buffer, pAllocator);
}

VkResult vkBindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory,
                            VkDeviceSize memoryOffset) {
    return card_fails_now() ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                            : NEXT(vkBindBufferMemory)(device, buffer, memory, memoryOffset);
}
