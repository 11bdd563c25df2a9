/* Allocating by device, and freeing by pointer alone. */
#include "backend/host/pages.h"
#include "device/device.h"
#include "observe/record/recorder.h"
#include "wrap/owners.h"

#include <inttypes.h>
#include <string.h>

static TH_COLD tally_status open_default(tally_device id, tally_allocator **allocator) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    *allocator = th_device_default(device);
    return TALLY_OK;
}

TH_INLINE tally_status get_default(tally_device id, tally_allocator **allocator) {
    th_device *device = th_device_slot(id);
    *allocator = device != NULL ? th_device_default(device) : NULL;
    return TH_LIKELY(*allocator != NULL) ? TALLY_OK : open_default(id, allocator);
}

tally_status tally_default_allocator(tally_device device, tally_allocator **allocator) {
    return allocator != NULL ? get_default(device, allocator) : th_fail_null("allocator");
}

/* Also tells which allocator served. One that was replaced and destroyed just after it was loaded
 * refuses the request, which then goes to its successor. */
static TH_NOINLINE tally_status alloc_from_default(tally_device device, uint64_t size,
                                                   uint64_t alignment, tally_stream stream,
                                                   void **pointer, tally_allocator **allocator) {
    tally_status status = TALLY_OK;
    do {
        if (pointer != NULL)
            *pointer = NULL;
        TH_TRY(get_default(device, allocator));
        status = tally_alloc(*allocator, size, alignment, stream, pointer);
    } while (status != TALLY_OK && th_allocator_has(*allocator, TH_MARK_DESTROYED));
    return status;
}

static TH_NOINLINE tally_status alloc_slowly(tally_device device, uint64_t size, uint64_t alignment,
                                             tally_stream stream, void **pointer) {
    tally_allocator *allocator = NULL;
    return alloc_from_default(device, size, alignment, stream, pointer, &allocator);
}

tally_status tally_default_alloc(tally_device id, uint64_t size, uint64_t alignment,
                                 tally_stream stream, void **pointer) {
    th_device *device = th_device_slot(id);
    tally_allocator *allocator = device != NULL ? th_device_default(device) : NULL;
    if (TH_UNLIKELY(allocator == NULL || th_is_tracker(allocator)))
        return alloc_slowly(id, size, alignment, stream, pointer);
    return tally_alloc(allocator, size, alignment, stream, pointer);
}

/* The tracker's creation came before the block's, so a relaxed load sees it. */
TH_INLINE bool trackers_exist(void) {
    return atomic_load_explicit(&th_tracker_count, memory_order_relaxed) != 0;
}

/* Answers TALLY_ERROR_UNKNOWN_POINTER to have the next pool asked. */
typedef tally_status (*pool_question)(th_pool *pool, void *argument);

typedef struct inquiry {
    uint32_t mark;
    pool_question ask;
    void *argument;
    tally_status status;
} inquiry;

static bool answers(th_pool *pool, void *context) {
    inquiry *self = context;
    if (th_allocator_has(th_pool_allocator(pool), self->mark))
        self->status = self->ask(pool, self->argument);
    return self->status != TALLY_ERROR_UNKNOWN_POINTER;
}

static tally_status ask_pools(uint32_t mark, pool_question ask, void *argument) {
    inquiry self = {mark, ask, argument, TALLY_ERROR_UNKNOWN_POINTER};
    (void)th_visit_all_pools(answers, &self);
    return self.status;
}

static tally_status free_quietly(th_pool *pool, void *pointer) {
    return th_pool_try_free(pool, pointer) ? TALLY_OK : TALLY_ERROR_UNKNOWN_POINTER;
}

static tally_status free_or_explain(th_pool *pool, void *pointer) {
    return tally_free(th_pool_allocator(pool), pointer);
}

static tally_status fail_unknown(const void *pointer, const char *whose) {
    return th_fail(TALLY_ERROR_UNKNOWN_POINTER, "unknown pointer %p: it is not a block of %s",
                   pointer, whose);
}

/* The first round frees the block. If no pool takes it, a slow second one finds out why. */
static TH_NOINLINE tally_status free_on_any_device(void *pointer) {
    TH_TRY(th_check_not_in_callout());
    tally_status status = ask_pools(TH_MARK_DEFAULT, free_quietly, pointer);
    if (status == TALLY_ERROR_UNKNOWN_POINTER)
        status = ask_pools(TH_MARK_DEFAULT, free_or_explain, pointer);
    return status == TALLY_ERROR_UNKNOWN_POINTER ? fail_unknown(pointer, "any default allocator")
                                                 : status;
}

TH_INLINE tally_status free_to_pool(void *pointer) {
    th_device *cpu = th_device_slot(TALLY_CPU);
    return th_device_default(cpu) != NULL && th_pool_try_free(cpu->built_in, pointer)
               ? TALLY_OK
               : free_on_any_device(pointer);
}

static TH_NOINLINE tally_status free_to_outermost(void *pointer) {
    TH_TRY(th_check_not_in_callout());
    uint64_t size = 0;
    tally_allocator *tracker = th_outermost_tracker(pointer, &size);
    return tracker != NULL ? tally_free(tracker, pointer) : free_to_pool(pointer);
}

static tally_status add_if_holder(th_pool *pool, void *argument) {
    th_holders *holders = argument;
    if (th_pool_has_block(pool, holders->pointer))
        th_holders_add(holders, pool);
    return TALLY_ERROR_UNKNOWN_POINTER;
}

/* The caller's block stays live meanwhile, so a sole holder is its pool whatever others do. */
static TH_NOINLINE tally_status free_to_sole_holder(void *pointer) {
    TH_TRY(th_check_not_in_callout());
    th_holders holders = {.pointer = pointer};
    tally_allocator *tracker = trackers_exist() ? th_holders_add_tracked(&holders) : NULL;
    (void)ask_pools(TH_MARK_DEFAULT, add_if_holder, &holders);
    if (holders.other_device != NULL) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "cannot free %p by pointer alone: %s and %s both have a block there. Use "
                       "tally_free",
                       pointer, holders.device, holders.other_device);
    }
    if (tracker == NULL && holders.first == NULL)
        return free_on_any_device(pointer);
    return tally_free(tracker != NULL ? tracker : th_pool_allocator(holders.first), pointer);
}

tally_status tally_default_free(void *pointer) {
    if (pointer == NULL)
        return TALLY_OK;
    if (TH_UNLIKELY(atomic_load_explicit(&th_addresses_may_coincide, memory_order_relaxed)))
        return free_to_sole_holder(pointer);
    return TH_UNLIKELY(trackers_exist()) ? free_to_outermost(pointer) : free_to_pool(pointer);
}

/* ---- Host memory ----
 *
 * th_pool_zero and th_host_copy drop pages to clear them. That gives zeros only in a private,
 * anonymous mapping, so the memory of any other allocator is written in full. */

tally_status tally_host_alloc_zeroed(uint64_t count, uint64_t size, void **pointer) {
    if (pointer == NULL)
        return th_fail_null("pointer");
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes)) {
        *pointer = NULL;
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW,
                       "%" PRIu64 " items of %" PRIu64 " bytes overflow 64 bits", count, size);
    }
    tally_allocator *maker = NULL;
    TH_TRY(alloc_from_default(TALLY_CPU, bytes, 0, NULL, pointer, &maker));
    if (*pointer != NULL && th_allocator_has(maker, TH_MARK_HOST_PAGES))
        th_pool_zero(th_pool_beneath(maker), *pointer, bytes);
    else if (*pointer != NULL)
        memset(*pointer, 0, bytes);
    return TALLY_OK;
}

typedef struct resizing {
    void *pointer;
    uint64_t size, former_size;
    tally_allocator *current_default, *owner;
    bool is_done;
} resizing;

/* A resize counts as an allocation, so only the present default may serve it in place. */
static tally_status resize_in_pool(th_pool *pool, void *argument) {
    resizing *job = argument;
    job->owner = th_pool_allocator(pool);
    const bool may_stay = job->owner == job->current_default && job->size <= TH_MAX_SIZE;
    return th_pool_resize(pool, job->pointer, may_stay ? job->size : 0, &job->former_size,
                          &job->is_done);
}

static bool is_host_memory(const tally_allocator *allocator) {
    while (allocator != NULL && !th_allocator_has(allocator, TH_MARK_CPU_DEFAULT))
        allocator = allocator->inner;
    return allocator != NULL;
}

/* Finds the block's size, and changes it too where no copy is needed. */
static tally_status begin_resize(resizing *job) {
    th_device *cpu = NULL;
    TH_TRY(th_device_get(TALLY_CPU, &cpu));
    job->current_default = th_device_default(cpu);
    tally_allocator *tracker =
        trackers_exist() ? th_outermost_tracker(job->pointer, &job->former_size) : NULL;
    job->owner = tracker;
    tally_status status = TALLY_ERROR_UNKNOWN_POINTER;
    if (tracker == NULL)
        status = resize_in_pool(cpu->built_in, job);
    else if (is_host_memory(tracker))
        status = TALLY_OK;
    if (tracker == NULL && status == TALLY_ERROR_UNKNOWN_POINTER)
        status = ask_pools(TH_MARK_CPU_DEFAULT, resize_in_pool, job);
    return status == TALLY_ERROR_UNKNOWN_POINTER
               ? fail_unknown(job->pointer, "a default allocator of cpu")
               : status;
}

/* A wrapper's free may fail, and the old block must then still have its bytes. */
static void copy(const resizing *job, tally_allocator *maker, void *target) {
    const uint64_t size = th_min(job->size, job->former_size);
    if (!th_allocator_has(maker, TH_MARK_HOST_PAGES))
        memcpy(target, job->pointer, size);
    else if (trackers_exist())
        th_host_copy(target, job->pointer, size);
    else
        th_pool_move_out(th_pool_beneath(maker), target, job->pointer, size);
}

tally_status tally_host_resize(void **pointer, uint64_t size) {
    if (pointer == NULL || *pointer == NULL)
        return tally_default_alloc(TALLY_CPU, size, 0, NULL, pointer);
    resizing job = {.pointer = *pointer, .size = size};
    const th_site former = th_site_enter(__builtin_return_address(0));
    const tally_status begun = begin_resize(&job);
    th_site_leave(former);
    TH_TRY(begun);
    if (job.is_done)
        return TALLY_OK;
    void *moved = NULL;
    tally_allocator *maker = NULL;
    TH_TRY(alloc_from_default(TALLY_CPU, size, 0, NULL, &moved, &maker));
    if (moved != NULL)
        copy(&job, maker, moved);
    const tally_status status = tally_free(job.owner, *pointer);
    if (status != TALLY_OK) {
        const th_error_text reason = th_save_message();
        (void)tally_free(maker, moved);
        th_restore_message(&reason);
        return status;
    }
    *pointer = moved;
    return TALLY_OK;
}
