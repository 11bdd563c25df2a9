/* What the backend's files share.
 *
 * Vulkan leaves it to its caller to keep threads apart on a queue and on a command pool. The locks
 * are taken in this order: staging, a stream's recording, a queue. The allocator calls `map` and
 * the event callbacks under its own lock, so they take only a queue's, which nobody holds while
 * waiting for the device or calling the allocator. */
#ifndef VULKAN_STATE_H
#define VULKAN_STATE_H

#include "vulkan_backend.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { MOST_WORK_QUEUES = 4 };

typedef struct queue {
    VkQueue handle;
    pthread_mutex_t lock;
} queue;

/* Batches on one queue. Each waits for the value before its own, so they end in order. */
typedef struct timeline {
    VkSemaphore semaphore;
    queue *queue;
    _Atomic uint64_t submitted; /* the latest batch's value, written under the queue's lock */
} timeline;

typedef struct buffer {
    VkBuffer handle;
    VkDeviceMemory memory; /* none for a sparse one */
} buffer;

struct vulkan {
    /* device.c */
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkPhysicalDeviceFeatures features; /* those that are enabled */
    bool has_budget;
    uint32_t work_family, work_queue_count;
    queue queues[MOST_WORK_QUEUES + 1]; /* for work, and then perhaps one for binds alone */
    queue *bind_queue;                  /* NULL without sparse buffers */

    /* memory.c */
    uint32_t memory_type, heap;
    uint64_t capacity;
    _Atomic uint64_t used;
    timeline binds;
    void *regions; /* a tree for tsearch */
    pthread_mutex_t regions_lock;

    /* streams.c */
    struct stream_state *default_stream;
    _Atomic(struct stream_state *) streams; /* this list only grows */
    _Atomic uint32_t stream_count;

    /* transfers.c */
    buffer staging;
    uint8_t *staging_bytes;
    pthread_mutex_t staging_lock;

    /* backend.c */
    tally_backend table;
    char identity[2 * VK_UUID_SIZE + 1];
};

/* Each `open` adds its part to the table. Each `close` also takes down a part that is half made. */
tally_status device_open(vulkan *self, uint32_t index);
void device_close(vulkan *self);
tally_status memory_open(vulkan *self, uint64_t capacity);
void memory_close(vulkan *self);
tally_status streams_open(vulkan *self);
void streams_close(vulkan *self);
tally_status transfers_open(vulkan *self);
void transfers_close(vulkan *self);

tally_status timeline_create(const vulkan *self, queue *on, timeline *line);
tally_status timeline_wait(const vulkan *self, const timeline *line, uint64_t value);

/* The first of the `allowed` memory types that has these properties. False if there is none. */
bool find_memory_type(const vulkan *self, uint32_t allowed, VkMemoryPropertyFlags wanted,
                      uint32_t *type);
void buffer_destroy(const vulkan *self, buffer *made);

/* Submits what the stream has recorded, and waits for all of its work. */
tally_status stream_finish(vulkan *self, tally_stream stream);

#endif
