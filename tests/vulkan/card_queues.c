/* The card's queues. A batch reaches lavapipe's one queue only when the host waits for it, or for a
 * batch that waits for it. So nothing is in order unless a semaphore says so. */
#include "card.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

enum { WORK_QUEUES = 3, MOST_WAITS = 4 };

typedef struct batch {
    VkSemaphoreSubmitInfo waits[MOST_WAITS], signal;
    uint32_t wait_count;
    VkCommandBufferSubmitInfo commands;
    VkBuffer buffer; /* for a bind */
    VkSparseMemoryBind bind;
    struct batch *next;
} batch;

typedef struct card_queue {
    VkQueueFlags flags;
    _Atomic bool is_in_use;
} card_queue;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static batch *held;
static VkQueue real_queue;
static VkSemaphore of_binds;
static card_queue queues[2][WORK_QUEUES];
static uint32_t created[2];

static uint32_t describe_families(VkQueueFamilyProperties families[2]) {
    const bool has_one = card_has("one-family");
    families[0] = (VkQueueFamilyProperties){
        .queueFlags = VK_QUEUE_COMPUTE_BIT | (has_one ? VK_QUEUE_SPARSE_BINDING_BIT : 0),
        .queueCount = WORK_QUEUES};
    families[1] =
        (VkQueueFamilyProperties){.queueFlags = VK_QUEUE_SPARSE_BINDING_BIT, .queueCount = 1};
    return has_one ? 1 : 2;
}

void vkGetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physicalDevice,
                                              uint32_t *pQueueFamilyPropertyCount,
                                              VkQueueFamilyProperties *pQueueFamilyProperties) {
    /* The layers expect to be asked. */
    NEXT(vkGetPhysicalDeviceQueueFamilyProperties)
    (physicalDevice, pQueueFamilyPropertyCount, pQueueFamilyProperties);
    *pQueueFamilyPropertyCount = describe_families(pQueueFamilyProperties);
}

VkResult vkCreateDevice(VkPhysicalDevice physicalDevice, const VkDeviceCreateInfo *pCreateInfo,
                        const VkAllocationCallbacks *pAllocator, VkDevice *pDevice) {
    VkQueueFamilyProperties families[2];
    const uint32_t family_count = describe_families(families);
    created[0] = created[1] = 0;
    for (uint32_t i = 0; i < pCreateInfo->queueCreateInfoCount; i++) {
        const VkDeviceQueueCreateInfo *asked = &pCreateInfo->pQueueCreateInfos[i];
        const uint32_t family = asked->queueFamilyIndex;
        card_require(family < family_count && created[family] == 0 &&
                         asked->queueCount <= families[family].queueCount,
                     "each family is named once, for no more queues than it has");
        created[family] = asked->queueCount;
    }
    VkDeviceCreateInfo info = *pCreateInfo;
    VkDeviceQueueCreateInfo only = info.pQueueCreateInfos[0];
    only.queueCount = info.queueCreateInfoCount = 1;
    info.pQueueCreateInfos = &only;
    return card_fails_now() ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                            : NEXT(vkCreateDevice)(physicalDevice, &info, pAllocator, pDevice);
}

void vkGetDeviceQueue(VkDevice device, uint32_t queueFamilyIndex, uint32_t queueIndex,
                      VkQueue *pQueue) {
    VkQueueFamilyProperties families[2];
    card_require(queueFamilyIndex < describe_families(families) &&
                     queueIndex < created[queueFamilyIndex],
                 "a queue was asked for when the device was made");
    NEXT(vkGetDeviceQueue)(device, 0, 0, &real_queue);
    queues[queueFamilyIndex][queueIndex].flags = families[queueFamilyIndex].queueFlags;
    *pQueue = (VkQueue)&queues[queueFamilyIndex][queueIndex];
}

static VkResult hold(VkQueue handle, VkQueueFlags needs, batch work) {
    card_queue *on = (card_queue *)handle;
    card_require(on->flags & needs, "a queue gets only what its family can do");
    card_require(!atomic_exchange(&on->is_in_use, true), "one thread at a time uses a queue");
    sched_yield();
    batch *kept = card_fails_now() ? NULL : malloc(sizeof *kept);
    if (kept != NULL) {
        pthread_mutex_lock(&lock);
        *kept = work;
        kept->next = held;
        held = kept;
        of_binds = work.buffer != VK_NULL_HANDLE ? work.signal.semaphore : of_binds;
        pthread_mutex_unlock(&lock);
    }
    on->is_in_use = false;
    return kept != NULL ? VK_SUCCESS : VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

VkResult vkQueueSubmit2(VkQueue queue, uint32_t submitCount, const VkSubmitInfo2 *pSubmits,
                        VkFence fence) {
    card_require(submitCount == 1 && fence == VK_NULL_HANDLE &&
                     pSubmits->waitSemaphoreInfoCount <= MOST_WAITS &&
                     pSubmits->commandBufferInfoCount <= 1 &&
                     pSubmits->signalSemaphoreInfoCount == 1,
                 "a batch has the example's shape");
    batch work = {.signal = pSubmits->pSignalSemaphoreInfos[0]};
    if (pSubmits->commandBufferInfoCount > 0)
        work.commands = pSubmits->pCommandBufferInfos[0];
    for (uint32_t i = 0; i < pSubmits->waitSemaphoreInfoCount; i++) {
        const VkSemaphoreSubmitInfo wait = pSubmits->pWaitSemaphoreInfos[i];
        const bool is_of_binds = wait.semaphore == of_binds;
        const bool is_foreign = !is_of_binds && wait.semaphore != work.signal.semaphore;
        if (!(is_of_binds && card_has("drops-bind-waits")) &&
            !(is_foreign && card_has("drops-stream-waits")))
            work.waits[work.wait_count++] = wait;
    }
    return hold(queue, VK_QUEUE_COMPUTE_BIT, work);
}

VkResult vkQueueBindSparse(VkQueue queue, uint32_t bindInfoCount, const VkBindSparseInfo *pBindInfo,
                           VkFence fence) {
    card_require(bindInfoCount == 1 && fence == VK_NULL_HANDLE &&
                     pBindInfo->waitSemaphoreCount == 1 && pBindInfo->signalSemaphoreCount == 1 &&
                     pBindInfo->bufferBindCount == 1 && pBindInfo->pBufferBinds->bindCount == 1,
                 "a bind has the example's shape");
    const VkTimelineSemaphoreSubmitInfo *values = pBindInfo->pNext;
    const batch work = {.waits = {{.semaphore = pBindInfo->pWaitSemaphores[0],
                                   .value = values->pWaitSemaphoreValues[0]}},
                        .wait_count = 1,
                        .signal = {.semaphore = pBindInfo->pSignalSemaphores[0],
                                   .value = values->pSignalSemaphoreValues[0]},
                        .buffer = pBindInfo->pBufferBinds->buffer,
                        .bind = pBindInfo->pBufferBinds->pBinds[0]};
    return hold(queue, VK_QUEUE_SPARSE_BINDING_BIT, work);
}

static VkResult pass_on_bind(const batch *work) {
    const VkSparseBufferMemoryBindInfo of_buffer = {work->buffer, 1, &work->bind};
    const VkTimelineSemaphoreSubmitInfo values = {VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                                  NULL,
                                                  1,
                                                  &work->waits[0].value,
                                                  1,
                                                  &work->signal.value};
    const VkBindSparseInfo info = {.sType = VK_STRUCTURE_TYPE_BIND_SPARSE_INFO,
                                   .pNext = &values,
                                   .waitSemaphoreCount = 1,
                                   .pWaitSemaphores = &work->waits[0].semaphore,
                                   .bufferBindCount = 1,
                                   .pBufferBinds = &of_buffer,
                                   .signalSemaphoreCount = 1,
                                   .pSignalSemaphores = &work->signal.semaphore};
    return NEXT(vkQueueBindSparse)(real_queue, 1, &info, VK_NULL_HANDLE);
}

static VkResult pass_on_commands(const batch *work) {
    const VkSubmitInfo2 info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                                .waitSemaphoreInfoCount = work->wait_count,
                                .pWaitSemaphoreInfos = work->waits,
                                .commandBufferInfoCount = work->commands.commandBuffer != NULL,
                                .pCommandBufferInfos = &work->commands,
                                .signalSemaphoreInfoCount = 1,
                                .pSignalSemaphoreInfos = &work->signal};
    return NEXT(vkQueueSubmit2)(real_queue, 1, &info, VK_NULL_HANDLE);
}

/* Passes on the batch that signals this value, if it is still held, behind those it waits for. */
static void release(VkSemaphore semaphore, uint64_t value) {
    batch **place = &held;
    while (*place != NULL &&
           ((*place)->signal.semaphore != semaphore || (*place)->signal.value != value))
        place = &(*place)->next;
    batch *work = *place;
    if (work == NULL)
        return;
    *place = work->next;
    for (uint32_t i = 0; i < work->wait_count; i++)
        release(work->waits[i].semaphore, work->waits[i].value);
    const VkResult result =
        (work->buffer != VK_NULL_HANDLE ? pass_on_bind : pass_on_commands)(work);
    card_require(result == VK_SUCCESS, "the driver takes the batch");
    free(work);
}

VkResult vkWaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *pWaitInfo, uint64_t timeout) {
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < pWaitInfo->semaphoreCount; i++)
        release(pWaitInfo->pSemaphores[i], pWaitInfo->pValues[i]);
    pthread_mutex_unlock(&lock);
    return NEXT(vkWaitSemaphores)(device, pWaitInfo, timeout);
}

VkResult vkDeviceWaitIdle(VkDevice device) {
    pthread_mutex_lock(&lock);
    for (const batch *newest = held; newest != NULL; newest = held)
        release(newest->signal.semaphore, newest->signal.value);
    const VkResult result = NEXT(vkDeviceWaitIdle)(device);
    pthread_mutex_unlock(&lock);
    return result;
}

void vkCmdPipelineBarrier2(VkCommandBuffer commandBuffer, const VkDependencyInfo *pDependencyInfo) {
    if (!card_has("drops-barriers"))
        NEXT(vkCmdPipelineBarrier2)(commandBuffer, pDependencyInfo);
}

VkResult vkCreateSemaphore(VkDevice device, const VkSemaphoreCreateInfo *pCreateInfo,
                           const VkAllocationCallbacks *pAllocator, VkSemaphore *pSemaphore) {
    return card_fails_now() ? VK_ERROR_OUT_OF_DEVICE_MEMORY
                            : NEXT(vkCreateSemaphore)(device, pCreateInfo, pAllocator, pSemaphore);
}

VkResult vkCreateCommandPool(VkDevice device, const VkCommandPoolCreateInfo *pCreateInfo,
                             const VkAllocationCallbacks *pAllocator, VkCommandPool *pCommandPool) {
    return card_fails_now()
               ? VK_ERROR_OUT_OF_DEVICE_MEMORY
               : NEXT(vkCreateCommandPool)(device, pCreateInfo, pAllocator, pCommandPool);
}

VkResult vkAllocateCommandBuffers(VkDevice device, const VkCommandBufferAllocateInfo *pAllocateInfo,
                                  VkCommandBuffer *pCommandBuffers) {
    return card_fails_now()
               ? VK_ERROR_OUT_OF_DEVICE_MEMORY
               : NEXT(vkAllocateCommandBuffers)(device, pAllocateInfo, pCommandBuffers);
}
