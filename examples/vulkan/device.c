/* The instance, the device and its queues. A runtime that has its own replaces this file. It must
 * then enable the same features, and hold a queue's lock around its own calls on that queue. */
#include "state.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 64, MOST_FAMILIES = 32 };

static tally_status choose_device(vulkan *self, uint32_t index) {
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_3};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    VkInstance instance = VK_NULL_HANDLE; /* a call that fails leaves its result undefined */
    TRY(VULKAN_CALL(vkCreateInstance, &info, NULL, &instance));
    self->instance = instance;
    VkPhysicalDevice found[MOST_DEVICES];
    uint32_t count = MOST_DEVICES;
    TRY(VULKAN_CALL(vkEnumeratePhysicalDevices, instance, &count, found));
    if (index >= count)
        return tally_backend_error(VK_ERROR_INITIALIZATION_FAILED, "no device has that index");
    self->physical = found[index];

    VkPhysicalDeviceProperties properties;
    vkGetPhysicalDeviceProperties(self->physical, &properties);
    return properties.apiVersion >= VK_API_VERSION_1_3
               ? TALLY_OK
               : tally_backend_error(VK_ERROR_INCOMPATIBLE_DRIVER, "the device lacks Vulkan 1.3");
}

static void read_identity(vulkan *self) {
    VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
    VkPhysicalDeviceProperties2 all = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2,
                                       .pNext = &id};
    vkGetPhysicalDeviceProperties2(self->physical, &all);
    for (size_t i = 0; i < VK_UUID_SIZE; i++)
        snprintf(self->identity + 2 * i, 3, "%02x", id.deviceUUID[i]);
    self->table.identity = self->identity;
}

static bool has_extension(VkPhysicalDevice physical, const char *name) {
    uint32_t count = 0;
    if (vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL) != VK_SUCCESS)
        return false;
    VkExtensionProperties *all = calloc(count + 1, sizeof *all);
    bool has = false;
    if (all != NULL && vkEnumerateDeviceExtensionProperties(physical, NULL, &count, all) >= 0)
        for (uint32_t i = 0; i < count; i++)
            has = has || strcmp(all[i].extensionName, name) == 0;
    free(all);
    return has;
}

/* Which queues to ask for. All work is in one family, so no buffer has to change its owner. */
typedef struct queue_plan {
    uint32_t work_family, work_count;
    uint32_t bind_family, bind_index;
    bool can_bind;
} queue_plan;

/* A bind waits behind what is on its queue, and all later work waits for the bind. So binds get a
 * queue of their own where there is one: in another family, or else the last of this one. */
static queue_plan plan_queues(VkPhysicalDevice physical, bool wants_binds) {
    VkQueueFamilyProperties families[MOST_FAMILIES];
    uint32_t count = MOST_FAMILIES;
    vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    queue_plan plan = {0};
    for (uint32_t i = 0; i < count; i++)
        if ((families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) &&
            families[i].queueCount > plan.work_count)
            plan = (queue_plan){.work_family = i, .work_count = families[i].queueCount};
    for (uint32_t i = 0; i < count && wants_binds; i++) {
        if ((families[i].queueFlags & VK_QUEUE_SPARSE_BINDING_BIT) &&
            (!plan.can_bind || plan.bind_family == plan.work_family)) {
            plan.bind_family = i;
            plan.can_bind = true;
        }
    }
    const bool takes_last =
        plan.can_bind && plan.bind_family == plan.work_family && plan.work_count > 1;
    plan.work_count -= takes_last;
    plan.work_count = plan.work_count < MOST_WORK_QUEUES ? plan.work_count : MOST_WORK_QUEUES;
    plan.bind_index = takes_last ? plan.work_count : 0;
    return plan;
}

/* Every device with Vulkan 1.3 has the features in the chain. */
static tally_status create_device(vulkan *self, queue_plan plan) {
    static const float priorities[MOST_WORK_QUEUES + 1] = {0};
    const VkDeviceQueueCreateInfo queues[] = {
        {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
         .queueFamilyIndex = plan.work_family,
         .queueCount = plan.work_count + (plan.bind_index > 0),
         .pQueuePriorities = priorities},
        {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
         .queueFamilyIndex = plan.bind_family,
         .queueCount = 1,
         .pQueuePriorities = priorities}};
    VkPhysicalDeviceVulkan13Features of_1_3 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
        .synchronization2 = VK_TRUE,
        .maintenance4 = VK_TRUE};
    const VkPhysicalDeviceVulkan12Features of_1_2 = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
        .pNext = &of_1_3,
        .timelineSemaphore = VK_TRUE,
        .bufferDeviceAddress = VK_TRUE};
    const char *const budget = VK_EXT_MEMORY_BUDGET_EXTENSION_NAME;
    self->has_budget = has_extension(self->physical, budget);
    const VkDeviceCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .pNext = &of_1_2,
        .queueCreateInfoCount = plan.can_bind && plan.bind_family != plan.work_family ? 2 : 1,
        .pQueueCreateInfos = queues,
        .enabledExtensionCount = self->has_budget,
        .ppEnabledExtensionNames = &budget,
        .pEnabledFeatures = &self->features};
    VkDevice device = VK_NULL_HANDLE;
    TRY(VULKAN_CALL(vkCreateDevice, self->physical, &info, NULL, &device));
    self->device = device;
    return TALLY_OK;
}

static queue *take_queue(vulkan *self, uint32_t slot, uint32_t family, uint32_t index) {
    self->queues[slot] = (queue){.lock = PTHREAD_MUTEX_INITIALIZER};
    vkGetDeviceQueue(self->device, family, index, &self->queues[slot].handle);
    return &self->queues[slot];
}

tally_status device_open(vulkan *self, uint32_t index) {
    TRY(choose_device(self, index));
    read_identity(self);
    /* Without sparseResidencyBuffer, a sparse buffer must be bound from end to end. */
    VkPhysicalDeviceFeatures offered;
    vkGetPhysicalDeviceFeatures(self->physical, &offered);
    const queue_plan plan =
        plan_queues(self->physical, offered.sparseBinding && offered.sparseResidencyBuffer);
    if (plan.work_count == 0)
        return tally_backend_error(VK_ERROR_FEATURE_NOT_PRESENT, "the device cannot compute");
    self->features.sparseBinding = self->features.sparseResidencyBuffer = plan.can_bind;
    self->features.sparseResidencyAliased = plan.can_bind && offered.sparseResidencyAliased;
    TRY(create_device(self, plan));

    self->work_family = plan.work_family;
    self->work_queue_count = plan.work_count;
    for (uint32_t i = 0; i < plan.work_count; i++)
        take_queue(self, i, plan.work_family, i);
    /* One VkQueue must have one lock. */
    if (plan.can_bind && plan.bind_family == plan.work_family && plan.bind_index == 0)
        self->bind_queue = &self->queues[0];
    else if (plan.can_bind)
        self->bind_queue = take_queue(self, plan.work_count, plan.bind_family, plan.bind_index);
    return TALLY_OK;
}

void device_close(vulkan *self) {
    if (self->device != VK_NULL_HANDLE)
        vkDestroyDevice(self->device, NULL);
    if (self->instance != VK_NULL_HANDLE)
        vkDestroyInstance(self->instance, NULL);
}
