/* Puts the table together, and gives it to `tallyheap check`. */
#include "state.h"

#include <stdio.h>
#include <stdlib.h>

static const char *meaning_of(VkResult result) {
    switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY:
        return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
        return "the device is out of memory";
    case VK_ERROR_DEVICE_LOST:
        return "the device is lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER:
        return "no Vulkan driver was found";
    case VK_ERROR_LAYER_NOT_PRESENT:
        return "a layer was not found";
    default:
        return "see VkResult";
    }
}

tally_status vulkan_check(VkResult result, const char *call) {
    if (result == VK_SUCCESS)
        return TALLY_OK;
    char text[128];
    snprintf(text, sizeof text, "%s: %s", call, meaning_of(result));
    return tally_backend_error(result, text);
}

static void on_close(void *context) {
    vulkan *self = context;
    if (self->device != VK_NULL_HANDLE) {
        (void)vkDeviceWaitIdle(self->device); /* a lost device must be taken down too */
        transfers_close(self);
        streams_close(self);
        memory_close(self);
    }
    device_close(self);
    free(self);
}

static tally_status open_parts(vulkan *self, uint32_t index, uint64_t capacity) {
    TRY(device_open(self, index));
    TRY(memory_open(self, capacity));
    TRY(streams_open(self));
    return transfers_open(self);
}

tally_status vulkan_open(uint32_t index, uint64_t capacity, vulkan **opened) {
    vulkan *self = malloc(sizeof *self);
    if (self == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    *self = (vulkan){.regions_lock = PTHREAD_MUTEX_INITIALIZER,
                     .staging_lock = PTHREAD_MUTEX_INITIALIZER,
                     .table = {.struct_size = sizeof(tally_backend),
                               .version = TALLY_BACKEND_VERSION,
                               .name = "vulkan",
                               .context = self,
                               .close = on_close}};
    const tally_status status = open_parts(self, index, capacity);
    if (status == TALLY_OK)
        *opened = self;
    else
        on_close(self);
    return status;
}

const tally_backend *vulkan_table(const vulkan *self) {
    return &self->table;
}

VkDevice vulkan_device(const vulkan *self) {
    return self->device;
}

/* The suite fills the device, and unless that is a card its heap is the machine's own memory. */
tally_status tally_backend_entry(uint32_t index, const tally_backend **backend) {
    vulkan *self = NULL;
    TRY(vulkan_open(index, 0, &self));
    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(self->physical, &properties);
    const uint64_t modest = UINT64_C(1) << 30;
    if (properties.deviceType != VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU && self->capacity > modest)
        self->capacity = modest;
    *backend = &self->table;
    return TALLY_OK;
}
