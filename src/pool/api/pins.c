/* Where a block lies, and keeping the memory there. */
#include "pool/memory/pins.h"
#include "base/sized.h"
#include "pool/api/enter.h"
#include "pool/cache/blocks.h"

/* Unlike a free, these calls take a pointer into the middle of a block. */
static tally_status find_live(th_pool *pool, const void *pointer, th_block **block) {
    const uint64_t address = th_address_of(pointer);
    *block = th_live_block_at(pool, address);
    *block = *block != NULL ? *block : th_block_around(pool, address);
    if (*block == NULL || (*block)->state != TH_BLOCK_LIVE) {
        return th_fail(TALLY_ERROR_UNKNOWN_POINTER,
                       "unknown pointer %p: it is not in a live block of this allocator", pointer);
    }
    return TALLY_OK;
}

tally_status tally_pin(tally_allocator *allocator, void *pointer, uint64_t size) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    th_block *block = NULL;
    const tally_status status = find_live(pool, pointer, &block);
    return th_pool_unlock(pool,
                          status == TALLY_OK ? th_pin_add(pool, block, pointer, size) : status);
}

tally_status tally_unpin(tally_allocator *allocator, void *pointer, uint64_t size) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, th_pin_remove(pool, pointer, size));
}

static tally_status locate(th_pool *pool, const void *pointer, tally_location *location) {
    th_block *block = NULL;
    TH_TRY(find_live(pool, pointer, &block));
    const th_region *region = block->region;
    const tally_location whole = {.region = region->handle,
                                  .offset = th_address_of(pointer) - region->span.address,
                                  .private_pool = th_private_pool_of(region->arena->lane),
                                  .block_size = block->size};
    return th_sized_write(location, &whole, sizeof whole, "location");
}

tally_status tally_locate(tally_allocator *allocator, const void *pointer,
                          tally_location *location) {
    th_pool *pool = NULL;
    TH_TRY(th_pool_enter(allocator, __func__, &pool));
    return th_pool_unlock(pool, locate(pool, pointer, location));
}
