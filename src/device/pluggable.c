/* The default allocators behind the signatures of PyTorch's pluggable hooks. */
#include "device/device.h"

#include <tallyheap/pluggable.h>
#include <tallyheap/streams.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* PyTorch ignores a NULL block, and the job would die later of an illegal address, unexplained. */
static void report(tally_status status, const char *action) {
    if (status != TALLY_OK)
        th_warn("cannot %s: %s", action, tally_last_error());
}

/* ---- Freeing ---- */

typedef struct late_free {
    void *pointer;
    struct late_free *next;
} late_free;

/* The list is taken only as a whole, so it needs no lock. */
static _Atomic(late_free *) late_frees;

static bool is_transient(tally_status status) {
    return status == TALLY_ERROR_DRIVER || status == TALLY_ERROR_HOST_MEMORY ||
           status == TALLY_ERROR_OUT_OF_MEMORY || status == TALLY_ERROR_IN_USE;
}

static void put_off(late_free *late) {
    late->next = atomic_load(&late_frees);
    while (!atomic_compare_exchange_weak(&late_frees, &late->next, late)) {
    }
}

static void retry_late_frees(void) {
    late_free *next = atomic_load(&late_frees) != NULL ? atomic_exchange(&late_frees, NULL) : NULL;
    while (next != NULL) {
        late_free *late = next;
        next = late->next;
        if (is_transient(tally_default_free(late->pointer)))
            put_off(late);
        else
            free(late);
    }
}

static void free_block(void *pointer) {
    const tally_status status = tally_default_free(pointer);
    late_free *late = is_transient(status) ? malloc(sizeof *late) : NULL;
    report(status, late != NULL ? "free a block yet" : "free a block");
    if (late != NULL) {
        late->pointer = pointer;
        put_off(late);
    }
}

/* ---- Allocating ---- */

static _Atomic(tally_torch_npu_drain) npu_drain;

/* The names are those of torch_npu's NPUAffinityController.cpp. */
static bool is_thread_of_queue(void) {
    char name[16] = "";
    (void)prctl(PR_GET_NAME, name);
    return strcmp(name, "acl_thread") == 0 || strcmp(name, "release_thread") == 0;
}

static tally_status drain_npu(const th_pool *pool, bool *is_drained) {
    const tally_torch_npu_drain drain = atomic_load(&npu_drain);
    const int index = (int)th_index_of(th_pool_owner_of(pool)->device);
    *is_drained = drain != NULL && !is_thread_of_queue() && drain(index) != 0;
    return TALLY_OK;
}

/* torch_npu too reads the variable only once. Whatever is not plainly "off" counts as on. */
static bool has_task_queue(void) {
    enum { UNKNOWN, OFF, ON };
    static _Atomic int known;
    if (known == UNKNOWN) {
        const char *setting = getenv("TASK_QUEUE_ENABLE");
        known = setting != NULL && strcmp(setting, "0") == 0 ? OFF : ON;
    }
    return known == ON;
}

/* No hook says when a graph dies, so a device's captures share a pool that is never released. */
static tally_status alloc_for_graph(const th_device *device, tally_allocator *allocator,
                                    uint64_t size, tally_stream stream, void **pointer) {
    static _Atomic tally_private_pool pools[TH_KIND_COUNT][TH_DEVICES_PER_KIND];
    _Atomic tally_private_pool *kept = &pools[th_kind_of(device->id)][th_index_of(device->id)];
    tally_private_pool pool = *kept;
    /* The pool is not this allocator's if the default has been replaced. */
    if (pool == 0 || tally_private_pool_retain(allocator, pool) != TALLY_OK) {
        TH_TRY(tally_private_pool_create(allocator, &pool));
        *kept = pool;
    }
    TH_TRY(tally_capture_begin(allocator));
    const tally_status status = tally_private_pool_alloc(allocator, pool, size, 0, stream, pointer);
    (void)tally_capture_end(allocator);
    return status;
}

static tally_status alloc_on(tally_device id, uint64_t size, tally_stream stream, void **pointer) {
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    tally_allocator *allocator = th_device_default(device);
    th_pool *pool = th_pool_beneath(allocator);
    if (pool != NULL && th_kind_of(id) == TALLY_KIND_ASCEND && has_task_queue())
        th_pool_expect_host_queue(pool, (th_host_queue){drain_npu});
    if (pool != NULL)
        th_pool_expect_undeclared_uses(pool);
    int32_t is_capturing = 0;
    if (pool != NULL && stream != NULL && device->driver.table.stream_is_capturing != NULL)
        TH_TRY(TH_DRIVER_CALL(&device->driver, stream_is_capturing, stream, &is_capturing));
    return is_capturing ? alloc_for_graph(device, allocator, size, stream, pointer)
                        : tally_alloc(allocator, size, 0, stream, pointer);
}

static void *alloc_block(tally_device id, size_t size, tally_stream stream) {
    void *pointer = NULL;
    retry_late_frees();
    report(size > 0 ? alloc_on(id, size, stream, &pointer) : TALLY_OK, "allocate");
    return pointer;
}

/* ---- The other hooks ---- */

/* A closed device gives NULL. Opening it would give it a context, which takes memory. */
static tally_allocator *default_if_open(uint32_t kind, uint32_t index) {
    return th_device_default(&th_devices[kind][index]);
}

static void trim_all(uint32_t kind) {
    retry_late_frees();
    for (uint32_t index = 0; index < TH_DEVICES_PER_KIND; index++) {
        tally_allocator *allocator = default_if_open(kind, index);
        report(allocator != NULL ? tally_trim(allocator) : TALLY_OK, "empty the cache");
    }
}

static tally_status limit_to(tally_device id, double fraction) {
    if (!(fraction >= 0 && fraction <= 1))
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "%g is not from 0 to 1", fraction);
    th_device *device = NULL;
    TH_TRY(th_device_get(id, &device));
    int64_t free_bytes = 0;
    int64_t total = 0;
    th_driver_memory_info(&device->driver, &free_bytes, &total);
    if (total == TALLY_UNSET)
        return th_fail(TALLY_ERROR_DRIVER, "%s does not tell its size", device->name);
    char option[TH_NAME_SIZE];
    (void)snprintf(option, sizeof option, "limit:%" PRId64, (int64_t)(fraction * (double)total));
    return tally_configure(th_device_default(device), option);
}

/* The hook names no device. */
static tally_status declare_use(void *pointer, tally_stream stream) {
    for (uint32_t index = 0; index < TH_DEVICES_PER_KIND; index++) {
        tally_allocator *allocator = default_if_open(TALLY_KIND_CUDA, index);
        const tally_status status = allocator != NULL
                                        ? tally_declare_use(allocator, pointer, stream)
                                        : TALLY_ERROR_UNKNOWN_POINTER;
        if (status != TALLY_ERROR_UNKNOWN_POINTER)
            return status;
    }
    /* PyTorch also passes the memory of tensors that it did not allocate. */
    return TALLY_OK;
}

void *tally_torch_cuda_alloc(size_t size, int device, tally_stream stream) {
    return alloc_block(TALLY_DEVICE(TALLY_KIND_CUDA, device), size, stream);
}

void tally_torch_cuda_free(void *pointer, size_t size, int device, tally_stream stream) {
    (void)size, (void)device, (void)stream;
    free_block(pointer);
}

void tally_torch_cuda_record_stream(void *pointer, tally_stream stream) {
    report(pointer != NULL ? declare_use(pointer, stream) : TALLY_OK, "record a stream");
}

void tally_torch_cuda_empty_cache(void) {
    trim_all(TALLY_KIND_CUDA);
}

void tally_torch_cuda_set_memory_fraction(double fraction, int device) {
    report(limit_to(TALLY_DEVICE(TALLY_KIND_CUDA, device), fraction), "set the memory fraction");
}

void *tally_torch_npu_alloc(size_t size, int device, tally_stream stream) {
    return alloc_block(TALLY_DEVICE(TALLY_KIND_ASCEND, device), size, stream);
}

void tally_torch_npu_free(void *pointer, size_t size, int device, tally_stream stream) {
    (void)size, (void)device, (void)stream;
    free_block(pointer);
}

void tally_torch_npu_empty_cache(uint8_t check_error) {
    (void)check_error;
    trim_all(TALLY_KIND_ASCEND);
}

void tally_torch_npu_set_memory_fraction(double fraction, int device) {
    report(limit_to(TALLY_DEVICE(TALLY_KIND_ASCEND, device), fraction), "set the memory fraction");
}

static tally_allocator *npu_if_open(int device) {
    return device >= 0 && device < TH_DEVICES_PER_KIND
               ? default_if_open(TALLY_KIND_ASCEND, (uint32_t)device)
               : NULL;
}

/* torch_npu has no way to say that a figure is unset. */
static tally_quantity known_part(tally_quantity quantity) {
    tally_gauge *const gauges[] = {&quantity.all, &quantity.small, &quantity.large};
    for (size_t i = 0; i < TH_COUNT(gauges); i++) {
        tally_gauge *gauge = gauges[i];
        int64_t *const figures[] = {&gauge->current, &gauge->peak, &gauge->added, &gauge->removed};
        for (size_t j = 0; j < TH_COUNT(figures); j++)
            *figures[j] = *figures[j] != TALLY_UNSET ? *figures[j] : 0;
    }
    return quantity;
}

tally_torch_npu_stats tally_torch_npu_get_stats(int8_t device) {
    tally_torch_stats view = {.struct_size = sizeof view, .max_split_size = -1};
    tally_allocator *allocator = npu_if_open(device);
    report(allocator != NULL ? tally_get_torch_stats(allocator, &view) : TALLY_OK,
           "read the statistics");
    return (tally_torch_npu_stats){
        .allocation = known_part(view.allocation),
        .segment = known_part(view.segment),
        .active = known_part(view.active),
        .inactive_split = known_part(view.inactive_split),
        .allocated_bytes = known_part(view.allocated_bytes),
        .reserved_bytes = known_part(view.reserved_bytes),
        .active_bytes = known_part(view.active_bytes),
        .inactive_split_bytes = known_part(view.inactive_split_bytes),
        .requested_bytes = known_part(view.requested_bytes),
        .num_alloc_retries = view.num_alloc_retries != TALLY_UNSET ? view.num_alloc_retries : 0,
        .num_ooms = view.num_ooms != TALLY_UNSET ? view.num_ooms : 0,
        .max_split_size = -1};
}

void tally_torch_npu_reset_peaks(int8_t device) {
    tally_allocator *allocator = npu_if_open(device);
    report(allocator != NULL ? tally_reset_peaks(allocator) : TALLY_OK, "reset the peaks");
}

tally_status tally_torch_npu_allocator(int device, tally_allocator **allocator) {
    TH_TRY(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_ASCEND, device), allocator));
    th_pool *pool = th_pool_beneath(*allocator);
    if (pool != NULL) {
        th_pool_expect_host_queue(pool, (th_host_queue){drain_npu});
        th_pool_expect_undeclared_uses(pool);
    }
    return TALLY_OK;
}

/* The pool is NULL if an override has none. */
static tally_status npu_pool(int device, th_pool **pool) {
    tally_allocator *allocator = NULL;
    TH_TRY(tally_default_allocator(TALLY_DEVICE(TALLY_KIND_ASCEND, device), &allocator));
    *pool = th_pool_beneath(allocator);
    return TALLY_OK;
}

tally_status tally_torch_npu_take_mark(int device, uint64_t *mark) {
    if (mark == NULL)
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "%s needs a place for the mark", __func__);
    th_pool *pool = NULL;
    TH_TRY(npu_pool(device, &pool));
    *mark = 0;
    return pool != NULL ? tally_take_mark(th_pool_allocator(pool), mark) : TALLY_OK;
}

tally_status tally_torch_npu_report_mark(int device, uint64_t mark) {
    th_pool *pool = NULL;
    TH_TRY(npu_pool(device, &pool));
    return pool != NULL && mark != 0 ? tally_report_mark(th_pool_allocator(pool), mark) : TALLY_OK;
}

void tally_torch_npu_set_drain(tally_torch_npu_drain drain) {
    atomic_store(&npu_drain, drain);
}
