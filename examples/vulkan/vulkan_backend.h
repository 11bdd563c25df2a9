/* A tallyheap backend for Vulkan 1.3, and the calls that a runtime needs beside it.
 *
 *   segment       a buffer with memory of its own     memory.c
 *   extent        a VkDeviceMemory
 *   reservation   a sparse buffer
 *   stream        a timeline semaphore, on a queue    streams.c
 *   event         a semaphore and a value
 *
 * A block's pointer is its buffer device address, which a shader can use as it is. Two devices may
 * give the same address, which tally_default_free refuses: use tally_free. See docs/porting.md. */
#ifndef VULKAN_BACKEND_H
#define VULKAN_BACKEND_H

#include <tallyheap/backend.h>
#include <vulkan/vulkan.h>

typedef struct vulkan vulkan;

/* Opens the physical device with this index. It takes no more than `capacity` bytes, where 0 means
 * the size of its heap. The table's `close` ends it. */
tally_status vulkan_open(uint32_t index, uint64_t capacity, vulkan **opened);
const tally_backend *vulkan_table(const vulkan *self);
VkDevice vulkan_device(const vulkan *self);

/* The commands that are recorded between these two run behind the stream's earlier work. They stay
 * on the host until a submit, a drain or a read. A thread records on one stream at a time.
 *
 * Allocate before you begin: a thread that is recording cannot drain, so its allocation may fail
 * with the verdict "pending". Free after you end, and destroy no pool in between: that waits for
 * threads that may be waiting to drain. */
tally_status vulkan_begin(vulkan *self, tally_stream stream, VkCommandBuffer *commands);
void vulkan_end(vulkan *self, tally_stream stream);

/* Submits what all streams have recorded, and lets the allocator know. Call it at the end of each
 * step, and before you record an event of your own. */
tally_status vulkan_submit(vulkan *self, tally_allocator *allocator);

/* For commands and descriptors, which take a buffer and an offset. */
tally_status vulkan_locate(vulkan *self, uint64_t address, uint64_t size,
                           VkDescriptorBufferInfo *range);

/* Passes a failure on as tally_backend_error does. `call` names what failed. */
tally_status vulkan_check(VkResult result, const char *call);

#define VULKAN_CALL(function, ...) vulkan_check(function(__VA_ARGS__), #function)
#define TRY(call)                                                                                  \
    do {                                                                                           \
        const tally_status tried = (call);                                                         \
        if (tried != TALLY_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

#endif
