/* `fill`, `copy` and `read`, which the conformance suite and the guard use. */
#include "state.h"

#include <string.h>

/* The staging buffer starts with a word of each byte's value. Reads pass through the rest. */
enum { WORD = 4, WORDS_SIZE = 256 * WORD, CHUNK = 4 << 20 };

static void copy_bytes(VkCommandBuffer commands, VkBuffer target, uint64_t target_offset,
                       VkBuffer source, uint64_t source_offset, uint64_t size) {
    if (size > 0)
        vkCmdCopyBuffer(commands, source, target, 1,
                        &(VkBufferCopy){source_offset, target_offset, size});
}

/* vkCmdFillBuffer takes only whole words, so the bytes at either end are copied. */
static tally_status on_fill(void *context, tally_stream stream, uint64_t address, uint8_t byte,
                            uint64_t size) {
    vulkan *self = context;
    VkDescriptorBufferInfo to = {0};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    TRY(vulkan_locate(self, address, size, &to));
    TRY(vulkan_begin(self, stream, &commands));
    const uint64_t to_next_word = (WORD - to.offset % WORD) % WORD;
    const uint64_t head = size < to_next_word ? size : to_next_word;
    const uint64_t tail = (size - head) % WORD;
    const uint64_t body = size - head - tail;
    const uint64_t word = (uint64_t)byte * WORD;
    copy_bytes(commands, to.buffer, to.offset, self->staging.handle, word, head);
    if (body > 0)
        vkCmdFillBuffer(commands, to.buffer, to.offset + head, body, byte * 0x01010101U);
    copy_bytes(commands, to.buffer, to.offset + head + body, self->staging.handle, word, tail);
    vulkan_end(self, stream);
    return TALLY_OK;
}

static tally_status on_copy(void *context, tally_stream stream, uint64_t target, uint64_t source,
                            uint64_t size) {
    VkDescriptorBufferInfo to = {0};
    VkDescriptorBufferInfo from = {0};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    TRY(vulkan_locate(context, target, size, &to));
    TRY(vulkan_locate(context, source, size, &from));
    TRY(vulkan_begin(context, stream, &commands));
    copy_bytes(commands, to.buffer, to.offset, from.buffer, from.offset, size);
    vulkan_end(context, stream);
    return TALLY_OK;
}

/* A semaphore does not make the device's writes visible to the host. That takes a barrier. */
static tally_status read_chunk(vulkan *self, tally_stream stream, void *target, uint64_t source,
                               uint64_t size) {
    const VkMemoryBarrier2 barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER_2,
                                      .srcStageMask = VK_PIPELINE_STAGE_2_COPY_BIT,
                                      .srcAccessMask = VK_ACCESS_2_TRANSFER_WRITE_BIT,
                                      .dstStageMask = VK_PIPELINE_STAGE_2_HOST_BIT,
                                      .dstAccessMask = VK_ACCESS_2_HOST_READ_BIT};
    const VkDependencyInfo dependency = {.sType = VK_STRUCTURE_TYPE_DEPENDENCY_INFO,
                                         .memoryBarrierCount = 1,
                                         .pMemoryBarriers = &barrier};
    VkDescriptorBufferInfo from = {0};
    VkCommandBuffer commands = VK_NULL_HANDLE;
    TRY(vulkan_locate(self, source, size, &from));
    TRY(vulkan_begin(self, stream, &commands));
    copy_bytes(commands, self->staging.handle, WORDS_SIZE, from.buffer, from.offset, size);
    vkCmdPipelineBarrier2(commands, &dependency);
    vulkan_end(self, stream);
    TRY(stream_finish(self, stream));
    memcpy(target, self->staging_bytes + WORDS_SIZE, size);
    return TALLY_OK;
}

static tally_status on_read(void *context, tally_stream stream, void *target, uint64_t source,
                            uint64_t size) {
    vulkan *self = context;
    /* The long wait comes before the lock, so that it holds up no read on another stream. */
    tally_status status = stream_finish(self, stream);
    for (uint64_t done = 0; done < size && status == TALLY_OK; done += CHUNK) {
        pthread_mutex_lock(&self->staging_lock);
        status = read_chunk(self, stream, (uint8_t *)target + done, source + done,
                            size - done < CHUNK ? size - done : CHUNK);
        pthread_mutex_unlock(&self->staging_lock);
    }
    return status;
}

static tally_status make_staging(vulkan *self) {
    const VkBufferCreateInfo info = {.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                     .size = WORDS_SIZE + CHUNK,
                                     .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
                                              VK_BUFFER_USAGE_TRANSFER_DST_BIT};
    buffer made = {0};
    TRY(VULKAN_CALL(vkCreateBuffer, self->device, &info, NULL, &made.handle));
    self->staging.handle = made.handle;

    /* Every device has a coherent type. One that is also cached is much faster to read. */
    const VkMemoryPropertyFlags coherent =
        VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    VkMemoryRequirements needs;
    vkGetBufferMemoryRequirements(self->device, made.handle, &needs);
    VkMemoryAllocateInfo memory = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                   .allocationSize = needs.size};
    if (!find_memory_type(self, needs.memoryTypeBits, coherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT,
                          &memory.memoryTypeIndex))
        (void)find_memory_type(self, needs.memoryTypeBits, coherent, &memory.memoryTypeIndex);
    TRY(VULKAN_CALL(vkAllocateMemory, self->device, &memory, NULL, &made.memory));
    self->staging.memory = made.memory;
    return VULKAN_CALL(vkBindBufferMemory, self->device, made.handle, made.memory, 0);
}

tally_status transfers_open(vulkan *self) {
    void *bytes = NULL;
    TRY(make_staging(self));
    TRY(VULKAN_CALL(vkMapMemory, self->device, self->staging.memory, 0, VK_WHOLE_SIZE, 0, &bytes));
    self->staging_bytes = bytes;
    for (size_t i = 0; i < WORDS_SIZE; i++)
        self->staging_bytes[i] = (uint8_t)(i / WORD);
    self->table.fill = on_fill;
    self->table.copy = on_copy;
    self->table.read = on_read;
    return TALLY_OK;
}

void transfers_close(vulkan *self) {
    buffer_destroy(self, &self->staging);
}
