/* Where a block lies, and keeping the memory there. */
#include "base/sized.h"
#include "pool/blocks.h"
#include "pool/operations.h"

#include <inttypes.h>
#include <stdlib.h>

/* Unlike a free, these calls take a pointer into the middle of a block. */
static tally_status find_live(th_pool *pool, const void *pointer, th_block **block) {
    const uint64_t address = th_address_of(pointer);
    *block = (th_block *)*th_lookup_slot(&pool->live, address);
    *block = *block != NULL ? *block : th_block_around(pool, address);
    if (*block == NULL || (*block)->state != TH_BLOCK_LIVE) {
        return th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                       "unknown pointer %p: it is not in a live block of this allocator", pointer);
    }
    return TALLY_OK;
}

static void count_pin(const th_pin *pin, int change) {
    pin->region->pins += (uint32_t)change;
    TH_SPANS_EACH(th_mapping, mapping, &pin->region->mappings, pin->span) {
        mapping->pins += (uint32_t)change;
    }
}

static tally_status add_pin(th_pool *pool, const void *pointer, uint64_t size) {
    th_block *block = NULL;
    TH_TRY(find_live(pool, pointer, &block));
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
    th_list_append(&pool->pins, &pin->link);
    count_pin(pin, 1);
    return TALLY_OK;
}

static tally_status remove_pin(th_pool *pool, const void *pointer, uint64_t size) {
    TH_LIST_EACH(th_pin, pin, &pool->pins) {
        if (pin->span.address == th_address_of(pointer) && pin->span.size == size) {
            count_pin(pin, -1);
            th_list_remove(&pool->pins, &pin->link);
            free(pin);
            return TALLY_OK;
        }
    }
    return th_fail(TALLY_ERROR_INVALID_ARGUMENT, "no pin has %" PRIu64 " bytes at %p", size,
                   pointer);
}

tally_status tally_pin(tally_allocator *allocator, void *pointer, uint64_t size) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, add_pin(pool, pointer, size));
}

tally_status tally_unpin(tally_allocator *allocator, void *pointer, uint64_t size) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, remove_pin(pool, pointer, size));
}

static tally_status locate(th_pool *pool, const void *pointer, tally_location *location) {
    th_block *block = NULL;
    TH_TRY(find_live(pool, pointer, &block));
    const th_region *region = block->region;
    const th_private_pool *private_pool = region->arena->lane->private_pool;
    const tally_location whole = {.region = region->handle,
                                  .offset = th_address_of(pointer) - region->span.address,
                                  .private_pool = private_pool != NULL ? private_pool->id : 0,
                                  .block_size = block->size};
    return th_sized_write(location, &whole, sizeof whole, "location");
}

tally_status tally_locate(tally_allocator *allocator, const void *pointer,
                          tally_location *location) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, locate(pool, pointer, location));
}
