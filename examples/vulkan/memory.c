/* Segments, and virtual memory made of sparse buffers. */
#include "state.h"

#include <search.h>
#include <stdlib.h>

#define SMALLEST_PIECE (UINT64_C(2) << 20) /* that the allocator asks for */
enum { ALLOCATIONS_FOR_THE_RUNTIME = 64 }; /* of maxMemoryAllocationCount */

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* No room must be told from other errors: the allocator answers it by giving memory back. */
static tally_status check_room(VkResult result, const char *call) {
    return result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_TOO_MANY_OBJECTS
               ? TALLY_ERROR_OUT_OF_MEMORY
               : vulkan_check(result, call);
}

#define CALL_FOR_ROOM(function, ...) check_room(function(__VA_ARGS__), #function)

/* ---- Physical memory ---- */

/* Some drivers go on past the end of the heap, in slower memory, so the backend counts. */
static tally_status take_memory(vulkan *self, uint64_t size, uint64_t padded,
                                VkDeviceMemory *memory) {
    uint64_t used = self->used;
    do {
        if (size > self->capacity - used)
            return TALLY_ERROR_OUT_OF_MEMORY;
    } while (!atomic_compare_exchange_weak(&self->used, &used, used + size));
    const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                             .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
    const VkMemoryAllocateInfo info = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                       .pNext = &flags,
                                       .allocationSize = padded,
                                       .memoryTypeIndex = self->memory_type};
    VkDeviceMemory made = VK_NULL_HANDLE;
    const tally_status status = CALL_FOR_ROOM(vkAllocateMemory, self->device, &info, NULL, &made);
    if (status == TALLY_OK)
        *memory = made;
    else
        self->used -= size;
    return status;
}

/* The budget knows of other processes, and of the runtime's own memory. */
static tally_status on_memory_info(void *context, int64_t *free_bytes, int64_t *total_bytes) {
    vulkan *self = context;
    uint64_t left = self->capacity - self->used;
    if (self->has_budget) {
        VkPhysicalDeviceMemoryBudgetPropertiesEXT now = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
        VkPhysicalDeviceMemoryProperties2 all = {
            .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &now};
        vkGetPhysicalDeviceMemoryProperties2(self->physical, &all);
        const uint64_t budget = now.heapBudget[self->heap];
        left = least(left, budget - least(budget, now.heapUsage[self->heap]));
    }
    *free_bytes = (int64_t)left;
    *total_bytes = (int64_t)self->capacity;
    return TALLY_OK;
}

/* ---- Regions: segments and reservations, found by any address inside them ---- */

typedef struct region {
    uint64_t address, size;
    buffer buffer;
} region;

/* Ranges that overlap count as equal. */
static int compare_regions(const void *left, const void *right) {
    const region *a = left;
    const region *b = right;
    return a->address < b->address ? -(b->address - a->address >= a->size)
                                   : a->address - b->address >= b->size;
}

static region *find_region(vulkan *self, uint64_t address) {
    pthread_mutex_lock(&self->regions_lock);
    region **node =
        tfind(&(region){.address = address, .size = 1}, &self->regions, compare_regions);
    region *found = node != NULL ? *node : NULL;
    pthread_mutex_unlock(&self->regions_lock);
    return found;
}

tally_status vulkan_locate(vulkan *self, uint64_t address, uint64_t size,
                           VkDescriptorBufferInfo *range) {
    const region *found = find_region(self, address);
    if (found == NULL || size > found->size - (address - found->address))
        return tally_backend_error(VK_ERROR_UNKNOWN, "the range is not inside one buffer");
    *range = (VkDescriptorBufferInfo){found->buffer.handle, address - found->address, size};
    return TALLY_OK;
}

static VkBufferCreateInfo describe_buffer(const vulkan *self, uint64_t size, bool is_sparse) {
    const VkBufferCreateFlags sparse =
        VK_BUFFER_CREATE_SPARSE_BINDING_BIT | VK_BUFFER_CREATE_SPARSE_RESIDENCY_BIT |
        (self->features.sparseResidencyAliased ? VK_BUFFER_CREATE_SPARSE_ALIASED_BIT : 0);
    return (VkBufferCreateInfo){
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .flags = is_sparse ? sparse : 0,
        .size = size,
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
                 VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
}

static tally_status build_region(vulkan *self, region *made, bool is_sparse) {
    const VkBufferCreateInfo info = describe_buffer(self, made->size, is_sparse);
    VkBuffer handle = VK_NULL_HANDLE;
    TRY(CALL_FOR_ROOM(vkCreateBuffer, self->device, &info, NULL, &handle));
    made->buffer.handle = handle;
    if (!is_sparse) {
        VkMemoryRequirements needs;
        vkGetBufferMemoryRequirements(self->device, handle, &needs);
        TRY(take_memory(self, made->size, needs.size, &made->buffer.memory));
        TRY(CALL_FOR_ROOM(vkBindBufferMemory, self->device, handle, made->buffer.memory, 0));
    }
    const VkBufferDeviceAddressInfo which = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                             .buffer = handle};
    made->address = vkGetBufferDeviceAddress(self->device, &which);
    pthread_mutex_lock(&self->regions_lock);
    const bool is_listed = tsearch(made, &self->regions, compare_regions) != NULL;
    pthread_mutex_unlock(&self->regions_lock);
    return is_listed ? TALLY_OK : TALLY_ERROR_HOST_MEMORY;
}

void buffer_destroy(const vulkan *self, buffer *made) {
    vkDestroyBuffer(self->device, made->handle, NULL);
    vkFreeMemory(self->device, made->memory, NULL);
}

static void discard_region(vulkan *self, region *made) {
    buffer_destroy(self, &made->buffer);
    self->used -= made->buffer.memory != VK_NULL_HANDLE ? made->size : 0;
    free(made);
}

static tally_status open_region(vulkan *self, uint64_t size, bool is_sparse, uint64_t *address) {
    region *made = calloc(1, sizeof *made);
    if (made == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    made->size = size;
    const tally_status status = build_region(self, made, is_sparse);
    if (status == TALLY_OK)
        *address = made->address;
    else
        discard_region(self, made); /* a callback that fails must have changed nothing */
    return status;
}

static tally_status on_allocate(void *context, uint64_t size, uint64_t *address) {
    return open_region(context, size, false, address);
}

static tally_status on_reserve(void *context, uint64_t size, uint64_t *address) {
    return open_region(context, size, true, address);
}

/* Both `free` and `unreserve`. The allocator has seen the work on the region end. It leaves the
 * tree first, since the driver may give its addresses to another thread at once. */
static tally_status on_close_region(void *context, uint64_t address, uint64_t size) {
    vulkan *self = context;
    region *found = find_region(self, address);
    if (found == NULL || found->address != address || found->size != size)
        return tally_backend_error(VK_ERROR_UNKNOWN, "the range is not a whole buffer");
    pthread_mutex_lock(&self->regions_lock);
    tdelete(found, &self->regions, compare_regions);
    pthread_mutex_unlock(&self->regions_lock);
    discard_region(self, found);
    return TALLY_OK;
}

/* ---- Extents, and binding them ---- */

/* Vulkan's handles have 64 bits everywhere, but are pointers on some systems. */
typedef union extent {
    VkDeviceMemory memory;
    uint64_t number;
} extent;

static tally_status on_create(void *context, uint64_t size, uint64_t *number) {
    extent made = {0};
    TRY(take_memory(context, size, size, &made.memory));
    *number = made.number;
    return TALLY_OK;
}

static tally_status on_release(void *context, uint64_t number, uint64_t size) {
    vulkan *self = context;
    vkFreeMemory(self->device, (extent){.number = number}.memory, NULL);
    self->used -= size;
    return TALLY_OK;
}

/* Binds on one queue may end out of order, and nothing orders them with other work. So each waits
 * for the one before it, and streams.c makes every batch wait for the latest. */
static tally_status queue_bind(vulkan *self, uint64_t address, uint64_t size,
                               VkDeviceMemory memory) {
    VkDescriptorBufferInfo range = {0};
    TRY(vulkan_locate(self, address, size, &range));
    const VkSparseMemoryBind bind = {
        .resourceOffset = range.offset, .size = size, .memory = memory};
    const VkSparseBufferMemoryBindInfo of_buffer = {range.buffer, 1, &bind};
    timeline *binds = &self->binds;

    pthread_mutex_lock(&binds->queue->lock);
    const uint64_t earlier = binds->submitted;
    const uint64_t own = earlier + 1;
    const VkTimelineSemaphoreSubmitInfo values = {
        .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
        .waitSemaphoreValueCount = 1,
        .pWaitSemaphoreValues = &earlier,
        .signalSemaphoreValueCount = 1,
        .pSignalSemaphoreValues = &own};
    const VkBindSparseInfo info = {.sType = VK_STRUCTURE_TYPE_BIND_SPARSE_INFO,
                                   .pNext = &values,
                                   .waitSemaphoreCount = 1,
                                   .pWaitSemaphores = &binds->semaphore,
                                   .bufferBindCount = 1,
                                   .pBufferBinds = &of_buffer,
                                   .signalSemaphoreCount = 1,
                                   .pSignalSemaphores = &binds->semaphore};
    const tally_status status =
        CALL_FOR_ROOM(vkQueueBindSparse, binds->queue->handle, 1, &info, VK_NULL_HANDLE);
    binds->submitted = status == TALLY_OK ? own : earlier;
    pthread_mutex_unlock(&binds->queue->lock);
    return status;
}

/* It must not wait: the bind may sit behind any amount of work. */
static tally_status on_map(void *context, uint64_t address, uint64_t size, uint64_t number) {
    return queue_bind(context, address, size, (extent){.number = number}.memory);
}

/* It may wait, and does, so that `release` and `unreserve` never meet a bind that is still queued.
 */
static tally_status on_unmap(void *context, uint64_t address, uint64_t size) {
    vulkan *self = context;
    TRY(queue_bind(self, address, size, VK_NULL_HANDLE));
    return timeline_wait(self, &self->binds, self->binds.submitted);
}

/* ---- What the device allows ---- */

/* Vulkan lists a type before those that add properties to its own. So the first one that is local
 * to the device is not the small window that the host can see. */
bool find_memory_type(const vulkan *self, uint32_t allowed, VkMemoryPropertyFlags wanted,
                      uint32_t *type) {
    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(self->physical, &memory);
    for (uint32_t i = 0; i < memory.memoryTypeCount; i++) {
        if ((allowed >> i & 1) && (memory.memoryTypes[i].propertyFlags & wanted) == wanted) {
            *type = i;
            return true;
        }
    }
    return false;
}

/* The types and the alignment are the same for buffers of every size. */
static VkMemoryRequirements needs_of(const vulkan *self, bool is_sparse) {
    const VkBufferCreateInfo example = describe_buffer(self, SMALLEST_PIECE, is_sparse);
    const VkDeviceBufferMemoryRequirements question = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_BUFFER_MEMORY_REQUIREMENTS, .pCreateInfo = &example};
    VkMemoryRequirements2 answer = {.sType = VK_STRUCTURE_TYPE_MEMORY_REQUIREMENTS_2};
    vkGetDeviceBufferMemoryRequirements(self->device, &question, &answer);
    return answer.memoryRequirements;
}

/* A driver need not refuse what is over a limit, so the table has the allocator keep to them. */
static void state_limits(vulkan *self) {
    VkPhysicalDeviceVulkan13Properties of_1_3 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
    VkPhysicalDeviceVulkan11Properties of_1_1 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES, .pNext = &of_1_3};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &of_1_1};
    vkGetPhysicalDeviceProperties2(self->physical, &all);
    const VkPhysicalDeviceLimits *limits = &all.properties.limits;
    tally_backend *table = &self->table;

    /* Any block can then start a descriptor. */
    table->alignment = limits->minStorageBufferOffsetAlignment;
    table->alignment = table->alignment < 64 ? 64 : table->alignment;
    table->max_segment_size = least(of_1_1.maxMemoryAllocationSize, of_1_3.maxBufferSize);
    /* A bound changes the sizes that the allocator asks for, so one out of reach is left out. */
    const uint64_t count = limits->maxMemoryAllocationCount - ALLOCATIONS_FOR_THE_RUNTIME;
    table->max_segments = count < self->capacity / SMALLEST_PIECE ? count : 0;
    if (table->reserve != NULL) {
        table->max_addresses = limits->sparseAddressSpaceSize;
        table->max_reservation = least(limits->sparseAddressSpaceSize, of_1_3.maxBufferSize);
    }
}

static tally_status add_virtual_memory(vulkan *self, uint64_t sparse_page) {
    tally_backend *table = &self->table;
    table->granularity = sparse_page;
    table->flags |= self->features.sparseResidencyAliased ? TALLY_BACKEND_ALIASING : 0;
    table->reserve = on_reserve;
    table->unreserve = on_close_region;
    table->create = on_create;
    table->release = on_release;
    table->map = on_map;
    table->unmap = on_unmap;
    return timeline_create(self, self->bind_queue, &self->binds);
}

tally_status memory_open(vulkan *self, uint64_t capacity) {
    const VkMemoryPropertyFlags local = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
    const uint32_t types = needs_of(self, false).memoryTypeBits;
    const VkMemoryRequirements sparse =
        self->bind_queue != NULL ? needs_of(self, true) : (VkMemoryRequirements){0};
    if (find_memory_type(self, types & sparse.memoryTypeBits, local, &self->memory_type))
        TRY(add_virtual_memory(self, sparse.alignment));
    else if (!find_memory_type(self, types, local, &self->memory_type))
        return tally_backend_error(VK_ERROR_FEATURE_NOT_PRESENT,
                                   "no memory is local to the device");

    VkPhysicalDeviceMemoryProperties memory;
    vkGetPhysicalDeviceMemoryProperties(self->physical, &memory);
    self->heap = memory.memoryTypes[self->memory_type].heapIndex;
    self->capacity = least(memory.memoryHeaps[self->heap].size, capacity ? capacity : UINT64_MAX);
    self->table.allocate = on_allocate;
    self->table.free = on_close_region;
    self->table.memory_info = on_memory_info;
    state_limits(self);
    return TALLY_OK;
}

void memory_close(vulkan *self) {
    vkDestroySemaphore(self->device, self->binds.semaphore, NULL);
}
