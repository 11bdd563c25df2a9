/* Streams and events, on timeline semaphores.
 *
 * A stream records into one open command buffer, and submits it as the next batch of its timeline.
 * An event notes the latest value of a timeline, so it covers only what has been submitted: the
 * allocator knows that from `drain`. A batch waits only for batches that were submitted before it,
 * so streams can share a queue without blocking each other for good. */
#include "state.h"

#include <stdlib.h>
#include <tallyheap/streams.h>

typedef struct batch {
    VkCommandBuffer commands;
    uint64_t value; /* it may be recorded again once its timeline has got this far */
    struct batch *next;
} batch;

/* Events name its timeline, so a destroyed stream is kept, and serves as the next new one. */
typedef struct stream_state {
    timeline line;
    _Atomic bool is_taken;
    struct stream_state *next;

    pthread_mutex_t recording; /* for the rest */
    VkCommandPool pool;
    batch *oldest, *newest; /* all but the open one */
    batch *open;
    bool is_ended;    /* the open batch awaits another try at submitting it */
    VkResult outcome; /* of ending it. After a failure its work is lost, and the stream with it */
} stream_state;

typedef struct event {
    const timeline *line; /* NULL until it is recorded */
    uint64_t value;
} event;

static _Thread_local bool is_recording;

static stream_state *stream_of(const vulkan *self, tally_stream stream) {
    return stream != NULL ? stream : self->default_stream;
}

/* ---- Timelines ---- */

tally_status timeline_create(const vulkan *self, queue *on, timeline *line) {
    const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                            .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                        .pNext = &type};
    VkSemaphore semaphore = VK_NULL_HANDLE;
    TRY(VULKAN_CALL(vkCreateSemaphore, self->device, &info, NULL, &semaphore));
    line->semaphore = semaphore;
    line->queue = on;
    return TALLY_OK;
}

tally_status timeline_wait(const vulkan *self, const timeline *line, uint64_t value) {
    const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                      .semaphoreCount = 1,
                                      .pSemaphores = &line->semaphore,
                                      .pValues = &value};
    return VULKAN_CALL(vkWaitSemaphores, self->device, &info, UINT64_MAX);
}

static tally_status timeline_progress(const vulkan *self, const timeline *line, uint64_t *value) {
    return VULKAN_CALL(vkGetSemaphoreCounterValue, self->device, line->semaphore, value);
}

static VkSemaphoreSubmitInfo point_of(const timeline *line, uint64_t value) {
    return (VkSemaphoreSubmitInfo){.sType = VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO,
                                   .semaphore = line->semaphore,
                                   .value = value,
                                   .stageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT};
}

/* Submits behind the timeline's last batch, every bind so far, and `after`. Either of the last two
 * arguments may be NULL. */
static tally_status timeline_submit(vulkan *self, timeline *line, batch *work, const event *after) {
    pthread_mutex_lock(&line->queue->lock);
    const uint64_t earlier = line->submitted;
    VkSemaphoreSubmitInfo waits[3] = {point_of(line, earlier)};
    uint32_t wait_count = 1;
    if (self->binds.submitted > 0)
        waits[wait_count++] = point_of(&self->binds, self->binds.submitted);
    if (after != NULL)
        waits[wait_count++] = point_of(after->line, after->value);
    const VkSemaphoreSubmitInfo signal = point_of(line, earlier + 1);
    const VkCommandBufferSubmitInfo commands = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO,
        .commandBuffer = work != NULL ? work->commands : VK_NULL_HANDLE};
    const VkSubmitInfo2 info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2,
                                .waitSemaphoreInfoCount = wait_count,
                                .pWaitSemaphoreInfos = waits,
                                .commandBufferInfoCount = work != NULL,
                                .pCommandBufferInfos = &commands,
                                .signalSemaphoreInfoCount = 1,
                                .pSignalSemaphoreInfos = &signal};
    const tally_status status =
        VULKAN_CALL(vkQueueSubmit2, line->queue->handle, 1, &info, VK_NULL_HANDLE);
    line->submitted = status == TALLY_OK ? signal.value : earlier;
    if (work != NULL)
        work->value = signal.value;
    pthread_mutex_unlock(&line->queue->lock);
    return status;
}

/* ---- Recording. The stream's lock is held in the first four. ---- */

static tally_status submit_open_batch(vulkan *self, stream_state *on) {
    if (on->open == NULL)
        return TALLY_OK;
    if (!on->is_ended)
        on->outcome = vkEndCommandBuffer(on->open->commands);
    on->is_ended = true;
    TRY(vulkan_check(on->outcome, "vkEndCommandBuffer"));
    TRY(timeline_submit(self, &on->line, on->open, NULL));
    *(on->oldest != NULL ? &on->newest->next : &on->oldest) = on->open;
    on->newest = on->open;
    on->open = NULL;
    on->is_ended = false;
    return TALLY_OK;
}

static tally_status add_spare_batch(const vulkan *self, stream_state *on) {
    const VkCommandBufferAllocateInfo info = {.sType =
                                                  VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                              .commandPool = on->pool,
                                              .commandBufferCount = 1};
    batch *spare = calloc(1, sizeof *spare);
    if (spare == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    const tally_status status =
        VULKAN_CALL(vkAllocateCommandBuffers, self->device, &info, &spare->commands);
    if (status != TALLY_OK) {
        free(spare);
        return status;
    }
    on->newest = on->oldest != NULL ? on->newest : spare;
    spare->next = on->oldest;
    on->oldest = spare;
    return TALLY_OK;
}

static tally_status open_batch(const vulkan *self, stream_state *on) {
    uint64_t reached = 0;
    TRY(timeline_progress(self, &on->line, &reached));
    if (on->oldest == NULL || on->oldest->value > reached)
        TRY(add_spare_batch(self, on));
    const VkCommandBufferBeginInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                           .flags = VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
    TRY(VULKAN_CALL(vkBeginCommandBuffer, on->oldest->commands, &info));
    on->open = on->oldest;
    on->oldest = on->open->next;
    on->open->next = NULL;
    return TALLY_OK;
}

/* Commands in one buffer may overlap, but the allocator gives a freed block to its stream's next
 * work at once. The barrier is for all memory: the same bytes may come back in another buffer. */
static tally_status follow_earlier_work(vulkan *self, stream_state *on) {
    TRY(on->is_ended ? submit_open_batch(self, on) : TALLY_OK);
    if (on->open == NULL)
        return open_batch(self, on);
    const VkMemoryBarrier2 barrier = {.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER_2,
                                      .srcStageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT,
                                      .srcAccessMask = VK_ACCESS_2_MEMORY_WRITE_BIT,
                                      .dstStageMask = VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT,
                                      .dstAccessMask = VK_ACCESS_2_MEMORY_READ_BIT |
                                                       VK_ACCESS_2_MEMORY_WRITE_BIT};
    const VkDependencyInfo dependency = {.sType = VK_STRUCTURE_TYPE_DEPENDENCY_INFO,
                                         .memoryBarrierCount = 1,
                                         .pMemoryBarriers = &barrier};
    vkCmdPipelineBarrier2(on->open->commands, &dependency);
    return TALLY_OK;
}

/* A thread that is recording could wait for itself, or for a thread that waits for it. */
static tally_status lock_stream(stream_state *on) {
    if (is_recording)
        return tally_backend_error(VK_ERROR_UNKNOWN, "this thread has yet to call vulkan_end");
    pthread_mutex_lock(&on->recording);
    return TALLY_OK;
}

tally_status vulkan_begin(vulkan *self, tally_stream stream, VkCommandBuffer *commands) {
    stream_state *on = stream_of(self, stream);
    TRY(lock_stream(on));
    const tally_status status = follow_earlier_work(self, on);
    is_recording = status == TALLY_OK;
    if (is_recording)
        *commands = on->open->commands;
    else
        pthread_mutex_unlock(&on->recording);
    return status;
}

void vulkan_end(vulkan *self, tally_stream stream) {
    is_recording = false;
    pthread_mutex_unlock(&stream_of(self, stream)->recording);
}

/* ---- Submitting ---- */

static tally_status submit_stream(vulkan *self, stream_state *on) {
    TRY(lock_stream(on));
    const tally_status status = submit_open_batch(self, on);
    pthread_mutex_unlock(&on->recording);
    return status;
}

static tally_status submit_all(vulkan *self) {
    for (stream_state *each = self->streams; each != NULL; each = each->next)
        TRY(submit_stream(self, each));
    return TALLY_OK;
}

static tally_status on_drain(void *context, int32_t *is_drained) {
    *is_drained = !is_recording;
    return is_recording ? TALLY_OK : submit_all(context);
}

/* The mark comes first, since other threads go on recording and freeing meanwhile. */
tally_status vulkan_submit(vulkan *self, tally_allocator *allocator) {
    uint64_t mark = 0;
    TRY(tally_take_mark(allocator, &mark));
    TRY(submit_all(self));
    return tally_report_mark(allocator, mark);
}

tally_status stream_finish(vulkan *self, tally_stream stream) {
    stream_state *on = stream_of(self, stream);
    TRY(submit_stream(self, on));
    return timeline_wait(self, &on->line, on->line.submitted);
}

/* vkDeviceWaitIdle would need the lock of every queue for as long as it waits. */
static tally_status on_synchronize_device(void *context) {
    vulkan *self = context;
    for (const stream_state *each = self->streams; each != NULL; each = each->next)
        TRY(timeline_wait(self, &each->line, each->line.submitted));
    return TALLY_OK;
}

/* ---- Events ---- */

static tally_status on_event_create(void *context, void **made) {
    (void)context;
    *made = calloc(1, sizeof(event));
    return *made != NULL ? TALLY_OK : TALLY_ERROR_HOST_MEMORY;
}

static tally_status on_event_destroy(void *context, void *made) {
    (void)context;
    free(made);
    return TALLY_OK;
}

static tally_status on_event_record(void *context, void *made, tally_stream stream) {
    const timeline *line = &stream_of(context, stream)->line;
    *(event *)made = (event){line, line->submitted};
    return TALLY_OK;
}

static tally_status on_event_query(void *context, void *made, int32_t *done) {
    const event *point = made;
    uint64_t reached = 0;
    TRY(point->line != NULL ? timeline_progress(context, point->line, &reached) : TALLY_OK);
    *done = reached >= point->value;
    return TALLY_OK;
}

static tally_status on_event_synchronize(void *context, void *made) {
    const event *point = made;
    return point->line != NULL ? timeline_wait(context, point->line, point->value) : TALLY_OK;
}

/* The wait is a batch of its own, so that the stream's next event covers it too. */
static tally_status on_stream_wait(void *context, tally_stream stream, void *made) {
    const event *point = made;
    timeline *line = &stream_of(context, stream)->line;
    return point->line != NULL && point->line != line ? timeline_submit(context, line, NULL, point)
                                                      : TALLY_OK;
}

/* ---- Making streams ---- */

static void discard_stream(const vulkan *self, stream_state *made) {
    while (made->oldest != NULL) {
        batch *next = made->oldest->next;
        free(made->oldest);
        made->oldest = next;
    }
    free(made->open);
    vkDestroyCommandPool(self->device, made->pool, NULL);
    vkDestroySemaphore(self->device, made->line.semaphore, NULL);
    free(made);
}

/* Streams take the queues in turn. */
static tally_status build_stream(vulkan *self, stream_state *made) {
    queue *on = &self->queues[self->stream_count++ % self->work_queue_count];
    TRY(timeline_create(self, on, &made->line));
    const VkCommandPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                          .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          .queueFamilyIndex = self->work_family};
    VkCommandPool pool = VK_NULL_HANDLE;
    TRY(VULKAN_CALL(vkCreateCommandPool, self->device, &info, NULL, &pool));
    made->pool = pool;
    return TALLY_OK;
}

static tally_status on_stream_create(void *context, tally_stream *stream) {
    vulkan *self = context;
    for (stream_state *each = self->streams; each != NULL; each = each->next) {
        if (!atomic_exchange(&each->is_taken, true)) {
            *stream = each;
            return TALLY_OK;
        }
    }
    stream_state *made = malloc(sizeof *made);
    if (made == NULL)
        return TALLY_ERROR_HOST_MEMORY;
    *made = (stream_state){.is_taken = true, .recording = PTHREAD_MUTEX_INITIALIZER};
    const tally_status status = build_stream(self, made);
    if (status != TALLY_OK) {
        discard_stream(self, made);
        return status;
    }
    do
        made->next = self->streams;
    while (!atomic_compare_exchange_weak(&self->streams, &(stream_state *){made->next}, made));
    *stream = made;
    return TALLY_OK;
}

static tally_status on_stream_destroy(void *context, tally_stream stream) {
    stream_state *ended = stream;
    TRY(submit_stream(context, ended));
    ended->is_taken = false;
    return TALLY_OK;
}

tally_status streams_open(vulkan *self) {
    tally_backend *table = &self->table;
    table->event_create = on_event_create;
    table->event_destroy = on_event_destroy;
    table->event_record = on_event_record;
    table->event_query = on_event_query;
    table->event_synchronize = on_event_synchronize;
    table->stream_wait = on_stream_wait;
    table->synchronize_device = on_synchronize_device;
    table->drain = on_drain;
    table->stream_create = on_stream_create;
    table->stream_destroy = on_stream_destroy;
    tally_stream first = NULL;
    TRY(on_stream_create(self, &first));
    self->default_stream = first;
    return TALLY_OK;
}

void streams_close(vulkan *self) {
    for (stream_state *each = self->streams, *next = NULL; each != NULL; each = next) {
        next = each->next;
        discard_stream(self, each);
    }
}
