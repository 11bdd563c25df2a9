#include "pool/memory/pins.h"

#include "pool/core/mapping_table.h"

#include <inttypes.h>
#include <stdlib.h>

static void count_pin(const th_pin *pin, int change) {
    pin->region->pins += (uint32_t)change;
    TH_MAPPINGS_EACH(mapping, pin->region, pin->span)
        mapping->pins += (uint32_t)change;
}

tally_status th_pin_add(th_pool *pool, const th_block *block, const void *pointer, uint64_t size) {
    const th_span span = {th_address_of(pointer), size};
    if (size == 0 || size > block->address + block->size - span.address) {
        return th_fail(TALLY_ERROR_INVALID_ARGUMENT,
                       "cannot pin %" PRIu64 " bytes at %p: the range is empty or leaves its block",
                       size, pointer);
    }
    TH_TRY(th_lookup_reserve(&pool->memory.pins));
    th_pin *pin = malloc(sizeof *pin);
    if (pin == NULL)
        return th_fail_host_memory();
    *pin = (th_pin){.entry.key = span.address, .span = span, .region = block->region};
    th_lookup_insert(&pool->memory.pins, &pin->entry);
    count_pin(pin, 1);
    return TALLY_OK;
}

tally_status th_pin_remove(th_pool *pool, const void *pointer, uint64_t size) {
    for (th_entry **slot = th_lookup_bucket(&pool->memory.pins, th_address_of(pointer));
         *slot != NULL; slot = &(*slot)->next) {
        th_pin *pin = (th_pin *)*slot;
        if (pin->span.address == th_address_of(pointer) && pin->span.size == size) {
            count_pin(pin, -1);
            th_lookup_remove(&pool->memory.pins, slot);
            free(pin);
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "no pin has %" PRIu64 " bytes at %p", size,
                   pointer);
}
