#include "vendor.h"

#include <stdlib.h>
#include <string.h>

static tally_status vendor_alloc(void *context, uint64_t size, uint64_t alignment,
                                 tally_stream stream, void **pointer) {
    (void)stream;
    vendor *self = context;
    if (self->alloc_answer != TALLY_OK)
        return self->alloc_answer;
    if (self->capacity != 0 && self->live_bytes + (int64_t)size > self->capacity)
        return TALLY_ERROR_OUT_OF_MEMORY;
    require(size > 0 && posix_memalign(pointer, alignment > 16 ? alignment : 16, size) == 0);
    memset(*pointer, 0xAB, size);
    self->live_bytes += (int64_t)size;
    return TALLY_OK;
}

static tally_status vendor_free(void *context, void *pointer, uint64_t size, tally_stream stream) {
    (void)stream;
    vendor *self = context;
    if (self->free_answer == TALLY_OK) {
        self->live_bytes -= (int64_t)size;
        free(pointer);
    }
    return self->free_answer;
}

static void vendor_close(void *context) {
    ((vendor *)context)->closes++;
}

tally_allocator_callbacks vendor_callbacks(vendor *self) {
    return (tally_allocator_callbacks){.struct_size = sizeof(tally_allocator_callbacks),
                                       .name = "vendor",
                                       .context = self,
                                       .alloc = vendor_alloc,
                                       .free = vendor_free,
                                       .close = vendor_close};
}

tally_allocator *vendor_open(vendor *self) {
    return allocator_from(vendor_callbacks(self));
}

tally_allocator *allocator_from(tally_allocator_callbacks callbacks) {
    tally_allocator *allocator = NULL;
    require_ok(tally_allocator_create(&callbacks, &allocator));
    return allocator;
}

tally_allocator *counting_over(tally_allocator *inner) {
    tally_allocator *wrapper = NULL;
    require_ok(tally_counting_create(inner, &wrapper));
    return wrapper;
}

tally_allocator *limit_over(tally_allocator *inner, int64_t limit) {
    tally_allocator *wrapper = NULL;
    require_ok(tally_limit_create(inner, (uint64_t)limit, &wrapper));
    return wrapper;
}

tally_allocator *default_of(tally_device device) {
    tally_allocator *allocator = NULL;
    require_ok(tally_default_allocator(device, &allocator));
    return allocator;
}

tally_allocator *override_with(tally_device device, tally_allocator *allocator) {
    tally_allocator *previous = NULL;
    require_ok(tally_set_device_override(device, allocator, &previous));
    return previous;
}

void *from_front_door(tally_device device, int64_t size) {
    void *block = NULL;
    require_ok(tally_default_alloc(device, (uint64_t)size, 0, NULL, &block));
    return block;
}

tally_oom refusal_of(tally_allocator *allocator, int64_t size, int64_t verdict) {
    void *block = &block;
    tally_oom oom = TALLY_INIT(tally_oom);
    assert_status(TALLY_ERROR_OUT_OF_MEMORY,
                  tally_alloc(allocator, (uint64_t)size, 0, NULL, &block));
    assert_null(block);
    assert_ok(tally_last_oom(&oom));
    assert_is(oom.verdict, verdict);
    return oom;
}

tally_counts counts_of(tally_allocator *allocator) {
    tally_counts counts = TALLY_INIT(tally_counts);
    require_ok(tally_get_counts(allocator, &counts));
    return counts;
}
