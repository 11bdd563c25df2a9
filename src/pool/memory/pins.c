#include "pool/memory/pins.h"

#include "pool/core/mapping_table.h"

#include <inttypes.h>
#include <stdlib.h>

static void count_pin(const th_pin *pin, int change) {
    pin->region->pins += (uint32_t)change;
    TH_MAPPINGS_EACH(mapping, pin->region, pin->span) {
        mapping->pins += (uint32_t)change;
    }
}

tally_status th_pin_add(th_pool *pool, const th_block *block, const void *pointer, uint64_t size) {

    const th_span span = {th_address_of(pointer), size};
    if (size == 0 || size > block->address + block->size - span.address) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "cannot pin %" PRIu64 " bytes at %p: the range is empty or leaves its block",
                       size, pointer);
    }
    th_pin *pin = malloc(sizeof *pin);
    if (pin == NULL) {
        return th_fail_host_memory();
    }
    *pin = (th_pin){.span = span, .region = block->region};
    th_list_append(&pool->memory.pins, &pin->link);
    count_pin(pin, 1);
    return TALLY_OK;
}

tally_status th_pin_remove(th_pool *pool, const void *pointer, uint64_t size) {
    TH_LIST_EACH(th_pin, pin, &pool->memory.pins) {
        if (pin->span.address == th_address_of(pointer) && pin->span.size == size) {
            count_pin(pin, -1);
            th_list_remove(&pool->memory.pins, &pin->link);
            free(pin);
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "no pin has %" PRIu64 " bytes at %p", size,
                   pointer);
}
