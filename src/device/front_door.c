/* Allocating by device, and freeing by pointer alone. */
#include "backend/host/host.h"
#include "device/device.h"

#include <inttypes.h>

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

tally_status tally_default_alloc(tally_device device, uint64_t size, uint64_t alignment,
                                 tally_stream stream, void **pointer) {
    tally_allocator *allocator = NULL;
    const tally_status status = get_default(device, &allocator);
    if (TH_UNLIKELY(status != TALLY_OK)) {
        if (pointer != NULL) {
            *pointer = NULL;
        }
        return status;
    }
    return tally_alloc(allocator, size, alignment, stream, pointer);
}

static tally_status offer_to(th_device *device, void *pointer, bool explains) {
    th_lock_acquire(&device->lock);
    tally_status status = TALLY_ERROR_UNKNOWN_POINTER;
    if (device->built_in != NULL && explains) {
        status = tally_free(th_pool_allocator(device->built_in), pointer);
    } else if (device->built_in != NULL && th_pool_try_free(device->built_in, pointer)) {
        status = TALLY_OK;
    }
    th_lock_release(&device->lock);
    return status;
}

/* The second round is slow, and only finds out what is wrong with the pointer. */
static tally_status free_on_any_device(void *pointer) {
    for (int round = 0; round < 2; round++) {
        for (th_device *device = th_devices_ever_opened(); device != NULL;
             device = device->next_ever_opened) {
            const tally_status status = offer_to(device, pointer, round == 1);
            if (status != TALLY_ERROR_UNKNOWN_POINTER) {
                return status;
            }
        }
    }
    return th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                   "unknown pointer %p: it is not a block of any default allocator", pointer);
}

tally_status tally_default_free(void *pointer) {
    th_device *cpu = th_device_slot(TALLY_CPU);
    if (pointer == NULL ||
        (th_device_default(cpu) != NULL && th_pool_try_free(cpu->built_in, pointer))) {
        return TALLY_OK;
    }
    return free_on_any_device(pointer);
}

tally_status tally_host_alloc_zeroed(uint64_t count, uint64_t size, void **pointer) {
    uint64_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) && pointer != NULL) {
        *pointer = NULL;
        return th_fail(TALLY_ERROR_SIZE_OVERFLOW,
                       "%" PRIu64 " items of %" PRIu64 " bytes overflow 64 bits", count, size);
    }
    TH_TRY(tally_default_alloc(TALLY_CPU, bytes, 0, NULL, pointer));
    if (bytes > 0) {
        th_host_zero(*pointer, bytes);
    }
    return TALLY_OK;
}

tally_status tally_host_resize(void **pointer, uint64_t size) {
    if (pointer == NULL || *pointer == NULL) {
        return tally_default_alloc(TALLY_CPU, size, 0, NULL, pointer);
    }
    th_device *cpu = NULL;
    TH_TRY(th_device_get(TALLY_CPU, &cpu));
    uint64_t former_size = 0;
    bool is_resized = false;
    if (size > 0 && size <= TH_MAX_SIZE) {
        TH_TRY(th_pool_resize(cpu->built_in, *pointer, size, &former_size, &is_resized));
    }
    if (is_resized) {
        return TALLY_OK;
    }
    void *moved = NULL;
    TH_TRY(tally_default_alloc(TALLY_CPU, size, 0, NULL, &moved));
    if (moved != NULL) {
        th_host_copy(moved, *pointer, th_min(size, former_size));
    }
    TH_TRY(tally_default_free(*pointer));
    *pointer = moved;
    return TALLY_OK;
}
